apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ccm.metadata" . | nindent 2 }}
