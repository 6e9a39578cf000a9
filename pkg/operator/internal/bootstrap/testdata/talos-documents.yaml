# A worker in the form of Talos 1.14, with the kubelet, the endpoint and the CA in documents of their own.
version: v1alpha1
machine:
  type: worker
  token: trustd.0123456789abcdef
cluster:
  token: shared.0123456789abcdef
---
apiVersion: v1alpha1
kind: KubeClusterConfig
clusterName: demo
endpoint: https://talos.example:6443
---
apiVersion: v1alpha1
kind: KubeAPIServerCAConfig
acceptedCAs:
  - cluster CA
---
apiVersion: v1alpha1
kind: KubeletConfig
image: registry.example.com/kubelet:v1.34.3
config:
  registerWithTaints:
    - {key: own, effect: NoSchedule}
    - {key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}
