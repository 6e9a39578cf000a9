{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "ccm.metadata" (dict "root" .) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "ccm.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "ccm.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The alerts and the dashboard know the job by this name, whatever the release is called.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "ccm.program" . }}}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The server signs its own certificate at each start.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
