{{- /*
The image holds the CRDs, and this hook has it apply them before anything else is installed or upgraded.
Argo CD runs it as a PreSync hook. It needs neither the rack nor the Secret.
*/}}
{{- if .Values.crds.install }}
{{- $name := print (include "provider.fullName" . | trunc 58 | trimSuffix "-") "-crds" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $access := dict "root" . "name" $name "serviceAccount" $name "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "provider.metadata" $access | nindent 2 }}
---
{{ include "provider.role" $access }}
rules:
  # A server-side apply names what it creates, so even that is limited by name.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - capacitybuffers.autoscaling.x-k8s.io
      - nodeclaims.karpenter.sh
      - nodeoverlays.karpenter.sh
      - nodepools.karpenter.sh
      - oxidenodeclasses.karpenter.k8s.oxide
    verbs: [get, create, patch]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "provider.metadata" (dict "root" . "name" $name "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook)) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- /* Another name, or the Deployment's selector and its disruption budget would take this pod for a replica. */}}
        {{- $own := dict "app.kubernetes.io/name" (print (include "provider.name" . | trunc 58 | trimSuffix "-") "-crds") }}
        {{- merge $own (.Values.podLabels | default dict) (include "provider.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ quote $name }}
      {{- include "provider.podSettings" . | nindent 6 }}
      tolerations:
        {{- /* In an umbrella chart, the CCM that would lift this taint is installed only after the hook. */}}
        {{- $uninitialized := dict "key" "node.cloudprovider.kubernetes.io/uninitialized" "operator" "Exists" "effect" "NoSchedule" }}
        {{- append (.Values.tolerations | default list) $uninitialized | toYaml | nindent 8 }}
      affinity:
        nodeAffinity:
          {{- include "provider.nodeAffinity" . | nindent 10 }}
      containers:
        - name: apply-crds
          {{- include "provider.containerSettings" . | nindent 10 }}
          args: [apply-crds]
          {{- with include "provider.userEnv" . }}
          env:
            {{- trim . | nindent 12 }}
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
{{- end }}
