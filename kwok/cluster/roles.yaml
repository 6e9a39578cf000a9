# Generated from the charts by hack/generate-roles.sh. DO NOT EDIT.
---
# Source: karpenter-provider-oxide/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "oxide-sim-karpenter-provider-oxide"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "oxide-sim-karpenter-provider-oxide"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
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
  # Volumes on the rack's disks.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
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
  # The toleration by which a pod gets the node that was launched for it, and its deletion cost.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "oxide-sim-karpenter-provider-oxide"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:leader"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["karpenter-leader-election"]
    verbs: [get, update]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:join"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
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
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:pause"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-pause]
    verbs: [get]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:clone"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-clone]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:healing"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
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
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:status"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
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
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:discovery"
  namespace: "kube-public"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-karpenter-provider-oxide:endpoint"
  namespace: "default"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:leader"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:leader"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:join"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:join"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:pause"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:pause"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:clone"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:clone"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:healing"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:healing"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:status"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:status"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:discovery"
  namespace: "kube-public"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:discovery"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: karpenter-provider-oxide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-karpenter-provider-oxide:endpoint"
  namespace: "default"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: karpenter-provider-oxide
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-karpenter-provider-oxide:endpoint"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-karpenter-provider-oxide"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "system:oxide-sim-oxide-cloud-controller-manager"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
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
  # The placeholders' class, which never preempts.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [create]
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "system:oxide-sim-oxide-cloud-controller-manager"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:oxide-sim-oxide-cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:leader"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cloud-controller-manager"]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:clone"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [oxide-clone]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:heartbeats"
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:placeholders"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, create, update, delete]
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:proxies"
  namespace: "default"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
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
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:leader"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-oxide-cloud-controller-manager:leader"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:clone"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-oxide-cloud-controller-manager:clone"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:heartbeats"
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-oxide-cloud-controller-manager:heartbeats"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:placeholders"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-oxide-cloud-controller-manager:placeholders"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
---
# Source: oxide-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "oxide-sim-oxide-cloud-controller-manager:proxies"
  namespace: "default"
  labels:
    app.kubernetes.io/instance: oxide-sim
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: oxide-cloud-controller-manager
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "oxide-sim-oxide-cloud-controller-manager:proxies"}
subjects:
  - kind: ServiceAccount
    name: "oxide-sim-oxide-cloud-controller-manager"
    namespace: "kube-system"
