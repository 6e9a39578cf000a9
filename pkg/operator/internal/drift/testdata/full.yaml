# Every field of the spec, none at its default. The API server would refuse some of the combinations.
imageSelectorTerms: [{id: a, name: b, os: c, version: d, scope: silo}]
subnetSelectorTerms: [{id: a, vpc: b, name: c}]
bootDisk: {size: 40Gi}
dataDisks:
  - {name: a, size: 1Ti, type: Local, image: b, snapshot: c, filesystem: xfs, mountPath: /d, kubeletStorage: true, scratch: true}
bootstrap:
  family: Talos
  endpoint: https://example.com
  caBundle: a
  tokenSecretRef: {name: a, key: b}
  talosConfigSecretRef: {name: a, key: b}
  template: a
userData: a
userDataSecretRef: {name: a, key: b}
kubelet:
  maxPods: 1
  podsPerCore: 2
  kubeReserved: {cpu: 100m}
  systemReserved: {memory: 1Gi}
  evictionHard: {memory.available: 5%}
  evictionSoft: {memory.available: 10%}
  evictionSoftGracePeriod: {memory.available: 1m}
  evictionMaxPodGracePeriod: 3
  clusterDNS: [192.0.2.1]
  imageGCHighThresholdPercent: 70
  imageGCLowThresholdPercent: 0
  cpuCFSQuota: false
network:
  ipFamilies: [IPv6, IPv4]
  ephemeralIPs: [{family: IPv6, pool: a}]
  jumboFrames: true
sshKeys: [{publicKey: a}, {name: b}]
autoRestartPolicy: Never
sledSpread: {policy: Groups, groups: [a]}
cpuPlatform: amd_turin
reservedCapacity: true
