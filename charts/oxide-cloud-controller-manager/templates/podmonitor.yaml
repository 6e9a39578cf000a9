{{- $namespaces := (.Values.proxy | default dict).namespaces }}
{{- if and .Values.serviceMonitor.enabled $namespaces }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ccm.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: {{ toJson $namespaces }}
  selector:
    matchLabels: {app.kubernetes.io/name: oxide-proxy}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # This leaves out the places that HAProxy keeps for more pods.
      params: {no-maint: [""]}
      relabelings:
        - {action: replace, targetLabel: job, replacement: oxide-proxy}
{{- end }}
