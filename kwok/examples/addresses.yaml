name: Every kind of address
description: Routed, shared and several addresses, with companions. A holder's sled dies. Which of them are down, and for how long?
rack: racks/small.yaml
ccmArgs: [--firewall-mode=Frontend, --private-address=Companion]
manifests: [manifests/nodes.yaml, manifests/edge.yaml]
settle: 15s
steps:
- loseSled: {holderOf: service/dns-udp, for: 20s}
expect:
  maxPendingPods: 0
  maxAddressDowntime: 1m
  nothingLeaked: true
