{{- with include "provider.files" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "provider.metadata" (dict "root" $) | nindent 2 }}
data:
  {{- trim . | nindent 2 }}
{{- end }}
