name: A lost sled
description: The busiest sled dies. Its instances restart on other sleds. How long are pods and addresses down?
rack: racks/small.yaml
manifests: [manifests/nodes.yaml, manifests/web.yaml, manifests/database.yaml, manifests/ingress.yaml]
settle: 15s
steps:
- loseSled: {}
expect:
  podsRunningWithin: 1m
  maxAddressDowntime: 30s
  nothingLeaked: true
