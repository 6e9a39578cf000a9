name: Volumes that follow their pods
description: >-
  A StatefulSet of three, with two claims each, goes through an image change, a lost sled and a rack update.
  Is any volume lost, and how long does a move leave a pod without a node?
# The rack's and the provider's waits are cut from minutes to seconds, and the node lease to a fifth.
rack:
  sleds: [{count: 4}]
  latency: {start: 500ms, boot: 1500ms, stop: 500ms, sledTimeout: 1s, restartCooldown: 5s, restartInterval: 1s}
  nodeLease: 8s
providerArgs: [--replace-dead-after=2s, --replace-stuck-after=5s]
manifests: [manifests/ledger.yaml]
settle: 10s
steps:
- image: {name: ubuntu-k8s-next}
- loseSled: {for: 20s}
- updateRack: {away: 6s, between: 2s}
expect:
  nodesUpToDate: true
  nodesReady: true
  podsRunningWithin: 2m
  nothingLeaked: true
