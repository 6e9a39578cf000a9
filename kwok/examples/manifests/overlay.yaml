# Nodes whose device plugin offers two licences each. It needs the feature gate NodeOverlay.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: licensed}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [2-8, 4-16]}
      taints: [{key: example.com/licensed, effect: NoSchedule}]
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: licences}
spec:
  requirements:
  - {key: karpenter.sh/nodepool, operator: In, values: [licensed]}
  capacity: {example.com/licence: 2}
---
# The small shape is launched only when the rack has no room for the large one.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: prefer-large}
spec:
  requirements:
  - {key: karpenter.sh/nodepool, operator: In, values: [licensed]}
  - {key: karpenter.k8s.oxide/instance-cpu, operator: Lt, values: ["4"]}
  priceAdjustment: +200%
