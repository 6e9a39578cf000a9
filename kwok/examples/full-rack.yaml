name: A full rack
description: Demand outgrows the quota, which then shrinks. Another team makes room, but not enough for every pod.
rack: racks/small.yaml
manifests: [manifests/nodes.yaml, manifests/web.yaml]
settle: 10s
patience: 40s
steps:
- scale: {object: deployment/web, replicas: 80}
- quota: {cpus: 240}
- after: 10s
  otherUsage: {cpus: 0, memory: 0}
expect:
  maxPendingPods: 16
  maxCPUs: 240
  nothingLeaked: true
