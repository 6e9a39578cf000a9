apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "provider.metadata" . | nindent 2 }}
