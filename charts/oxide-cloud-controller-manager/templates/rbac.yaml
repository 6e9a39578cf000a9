{{- $name := include "ccm.fullName" . }}
{{- /* Oxide's chart gives its ClusterRole this name too, and a binding's role cannot change. */}}
{{- include "ccm.role" (dict "root" . "name" (print "system:" $name)) }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, update, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [update, patch]
  # Companions, and the copies of endpoints for those whose Service has no selector.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [create, update, delete]
  # Placement follows ready endpoints, and avoids host ports and drifted nodes.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  # Its UID is the default cluster ID.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
  # The API server vouches for whoever asks for metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if .Values.placeholders.enabled }}
  # The placeholders' class, which never preempts.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [create]
  {{- end }}
---
{{ include "ccm.role" (dict "root" . "name" (print $name ":leader") "namespace" "kube-system") }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ get (.Values.flags | default dict) "leader-elect-resource-name" | default "cloud-controller-manager" | quote }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
---
{{ include "ccm.role" (dict "root" . "name" (print $name ":clone") "namespace" "kube-system") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-clone]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
{{ include "ccm.role" (dict "root" . "name" (print $name ":heartbeats") "namespace" "kube-node-lease") }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
{{- if .Values.placeholders.enabled }}
---
{{ include "ccm.role" (dict "root" . "name" (print $name ":placeholders") "namespace" .Release.Namespace) }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, create, update, delete]
{{- end }}
{{- range (.Values.proxy | default dict).namespaces }}
---
{{ include "ccm.role" (dict "root" $ "name" (print $name ":proxies") "namespace" .) }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [list, create, update, delete]
  # An annotation makes the kubelet deliver a new configuration at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # The kubelet's Events say which Secret is missing.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
{{- end }}
