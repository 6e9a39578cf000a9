version: v1alpha1 # The schema of this document.
machine:
  type: worker
  token: trustd.0123456789abcdef
  ca:
    crt: bWFjaGluZSBDQQ==
    key: ""
  # Kept beside what the provider adds.
  kubelet:
    image: registry.example.com/kubelet:v1.34.3
    clusterDNS: [10.0.0.53]
    extraArgs:
      node-labels: rack=a
      rotate-server-certificates: true
  env:
    VERSION: 1.10
    DEBUG: on
cluster:
  controlPlane:
    endpoint: https://talos.example:6443
  token: shared.0123456789abcdef
  ca:
    crt: Y2x1c3RlciBDQQ==
    key: ""
---
apiVersion: v1alpha1
kind: KmsgLogConfig
name: remote
url: tcp://logs.example:5044/
