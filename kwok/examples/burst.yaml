name: A burst
description: The web tier grows fivefold while the rack's API is briefly down. Does it fit, and how soon?
rack:
  fixedNodes:
  - name: control
    labels: {node-role.kubernetes.io/control-plane: ""}
    taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
manifests: [manifests/nodes.yaml, manifests/web.yaml, manifests/database.yaml]
settle: 5s
steps:
- outage: {for: 3s}
- after: 0s
  scale: {object: deployment/web, replicas: 60}
expect:
  podsRunningWithin: 3m
  maxCPUs: 280
  nothingLeaked: true
