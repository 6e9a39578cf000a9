{{- /* `helm upgrade --reuse-values` from a release that had no `volumes` brings none of its defaults. */}}
{{- $volumes := .Values.volumes | default dict }}
{{- $name := ternary $volumes.storageClass "oxide-disk" (hasKey $volumes "storageClass") }}
{{- if and $volumes.enabled $name }}
{{- $annotations := ternary (dict "storageclass.kubernetes.io/is-default-class" "true") (dict) ($volumes.defaultClass | default false) }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  {{- include "provider.metadata" (dict "root" . "name" $name "namespace" "" "annotations" $annotations) | nindent 2 }}
provisioner: k8s.oxide/disk
volumeBindingMode: Immediate
reclaimPolicy: {{ $volumes.reclaimPolicy | default "Delete" }}
{{- end }}
