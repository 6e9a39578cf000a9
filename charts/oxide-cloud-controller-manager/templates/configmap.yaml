{{- with include "ccm.files" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ccm.metadata" $ | nindent 2 }}
data:
  {{- trim . | nindent 2 }}
{{- end }}
