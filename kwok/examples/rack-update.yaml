name: A rack update
description: >-
  Sixteen sleds reboot in turn under 30 nodes, ten of which hold data on Local disks. Nobody pauses or helps.
  Is any disk lost, and how long are nodes, pods and addresses down?
# An update takes hours, so a second here stands for a minute: in the update, and in the rack's and the provider's
# timers. The node lease is only cut to a fifth, which a busy machine can still keep.
rack:
  latency: {start: 500ms, boot: 1500ms, stop: 500ms, sledTimeout: 1s, restartCooldown: 5s, restartInterval: 1s}
  nodeLease: 8s
providerArgs: [--replace-dead-after=2s, --replace-stuck-after=5s, --replace-data-node-after=24m, --hold-returned-node-for=1m]
manifests: [manifests/shop.yaml, manifests/store.yaml]
localStorageClasses: [local]
settle: 15s
steps:
- updateRack: {away: 17s, between: 2s}
expect:
  noDiskLost: true
  nodesReady: true
  maxPendingPods: 0
  maxAddressDowntime: 30s
  nothingLeaked: true
