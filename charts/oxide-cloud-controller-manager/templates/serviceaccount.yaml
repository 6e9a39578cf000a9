apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ccm.metadata" (dict "root" .) | nindent 2 }}
