name: Ingress under scale-down
description: Karpenter consolidates the nodes that hold two addresses on port 443. Do the addresses stay up?
rack: racks/small.yaml
manifests: [manifests/nodes.yaml, manifests/web.yaml, manifests/ingress.yaml]
settle: 1m
steps:
- at: 30s
  scale: {object: deployment/web, replicas: 24}
- at: 1m
  delete: {object: deployment/web}
expect:
  maxAddressDowntime: 3s
  maxFinalNodes: 2
  nothingLeaked: true
