{{- with include "ccm.files" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ccm.metadata" (dict "root" $) | nindent 2 }}
data:
  {{- trim . | nindent 2 }}
{{- end }}
