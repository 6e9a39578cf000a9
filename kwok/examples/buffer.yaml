name: A buffer
description: Nodes take half a minute to boot, and twelve pods arrive at once. Does a CapacityBuffer spare them the wait?
rack:
  latency: {boot: 30s}
providerArgs: [--feature-gates=CapacityBuffer=true]
manifests: [manifests/nodeclass.yaml, manifests/buffer.yaml]
settle: 15s
steps:
- apply: [manifests/web.yaml]
expect:
  podsRunningWithin: 10s
  nothingLeaked: true
