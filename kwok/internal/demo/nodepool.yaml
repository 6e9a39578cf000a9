apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: default}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: Kubeadm}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      # Small nodes, so that there are several to watch.
      - {key: karpenter.k8s.oxide/instance-cpu, operator: Lt, values: ["5"]}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 0s
    budgets: [{nodes: 100%}]
