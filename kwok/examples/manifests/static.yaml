# Two nodes, whether or not any pod needs them. It needs the feature gate StaticCapacity.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: monitoring}
spec:
  replicas: 2
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [4-16]}
      taints: [{key: example.com/monitoring, effect: NoSchedule}]
