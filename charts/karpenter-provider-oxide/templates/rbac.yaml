{{- $name := include "provider.fullName" . }}
{{- include "provider.role" (dict "root" . "name" $name) }}
rules:
  # What Karpenter's scheduler reads to tell where pods would fit.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, podtemplates, replicationcontrollers, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  {{- if eq (get (.Values.flags | default dict) "ignore-dra-requests" | toString) "false" }}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  {{- end }}
  {{- if (.Values.volumes).enabled }}
  # Volumes on the rack's disks.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
  {{- end }}
  # Karpenter's own kinds.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims/finalizers, nodeclaims/status, nodeoverlays/status, nodepools/finalizers, nodepools/status]
    verbs: [update, patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [update, patch]
  - apiGroups: [karpenter.k8s.oxide]
    resources: [oxidenodeclasses]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [karpenter.k8s.oxide]
    resources: [oxidenodeclasses/status]
    verbs: [update, patch]
  # Labelling, draining and removing nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- $nominates := not (regexMatch "^0[a-z]*$" (get (.Values.flags | default dict) "nomination-timeout" | toString)) }}
  {{- if or $nominates (.Values.featureGates).PodDeletionCostManagement }}
  # The toleration by which a pod gets the node that was launched for it, and its deletion cost.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":leader") "namespace" .Release.Namespace) }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ get (.Values.flags | default dict) "leader-election-name" | default "karpenter-leader-election" | quote }}]
    verbs: [get, update]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":join") "namespace" "kube-system") }}
rules:
  # A join token is a Secret here, with a random name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":pause") "namespace" "kube-system") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-pause]
    verbs: [get]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":clone") "namespace" "kube-system") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-clone]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":healing") "namespace" "kube-system") }}
rules:
  # Which disks outlive their node, and which nodes died lately. RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-kept-disks, oxide-node-deaths]
    verbs: [get, update]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":status") "namespace" "kube-system") }}
rules:
  # The instance types, settings and halted launches that the plugin reads. RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-launch-halts, oxide-provider-status]
    verbs: [get, update]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":discovery") "namespace" "kube-public") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
{{ include "provider.role" (dict "root" . "name" (print $name ":endpoint") "namespace" "default") }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
{{- if ne .Release.Namespace "kube-system" }}
---
{{ include "provider.role" (dict "root" . "name" (print $name ":secrets") "namespace" .Release.Namespace) }}
rules:
  # NodeClasses name Secrets in this namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
{{- end }}
