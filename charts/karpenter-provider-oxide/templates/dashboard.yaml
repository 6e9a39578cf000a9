{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "provider.metadata" (dict "root" . "name" (print (include "provider.fullName" .) "-dashboard") "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  oxide.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
