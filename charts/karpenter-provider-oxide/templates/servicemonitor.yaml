{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "provider.metadata" (dict "root" .) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "provider.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.ports.metrics }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "provider.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "provider.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The alerts and the dashboard know the job by this name, whatever the release is called.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "provider.program" . }}}
{{- end }}
