{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "provider.fullName" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "provider.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  oxide.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
