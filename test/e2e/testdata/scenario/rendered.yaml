# What helm template gives for an RKE2 cluster with Cilium.
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: default}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: RKE2}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default, annotations: {helm.sh/hook: post-install}}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      requirements: []
      startupTaints: [{key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      schedulerName: volcano
      containers:
      - name: shop
        image: example.com/shop
        env: [{name: LOG, value: info}, {name: LOG, value: debug}]
        ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 80, protocol: TCP}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  minReplicas: 3
  maxReplicas: 10
---
apiVersion: policy/v1beta1
kind: PodDisruptionBudget
metadata: {name: shop}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: shop}}
