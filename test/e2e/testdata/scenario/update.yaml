rack:
  sleds: [{count: 2}]
  latency: {sledTimeout: 1s, restartCooldown: 5s, restartInterval: 1s}
  nodeLease: 8s
providerArgs: [--replace-dead-after=2s, --replace-stuck-after=5s]
manifests: [update-manifests.yaml]
localStorageClasses: [local]
settle: 3s
timeout: 4m
steps:
- updateRack: {away: 20s, between: 1s}
expect: {noDiskLost: true, nodesReady: true, maxPendingPods: 0, maxAddressDowntime: 1m, nothingLeaked: true}
