name: A rolling image change
description: Every node is replaced with one on a new image. How much spare quota does the roll need?
rack: racks/small.yaml
manifests: [manifests/nodes.yaml, manifests/web.yaml, manifests/ingress.yaml]
settle: 15s
steps:
- image: {name: ubuntu-k8s-next}
expect:
  nodesUpToDate: true
  podsRunningWithin: 1m
  maxAddressDowntime: 3s
  maxCPUs: 96
  nothingLeaked: true
