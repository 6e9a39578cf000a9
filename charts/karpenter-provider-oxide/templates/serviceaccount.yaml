apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "provider.metadata" (dict "root" .) | nindent 2 }}
