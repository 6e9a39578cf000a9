name: A lost sled
description: The sled under an address dies, and the rack may still send restarts and launches to it. How long are pods and addresses down?
rack: racks/small.yaml
ccmArgs: [--firewall-mode=Frontend]
manifests: [manifests/nodes.yaml, manifests/web.yaml, manifests/database.yaml, manifests/ingress.yaml]
settle: 15s
steps:
- loseSled: {holderOf: service/public}
# A restart that is placed on the lost sled hangs for a minute, and its address with it.
expect:
  podsRunningWithin: 5m
  maxAddressDowntime: 2m
  nothingLeaked: true
