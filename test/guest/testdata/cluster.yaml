apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: real}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 20Gi}
  dataDisks:
    - {name: data, size: 2Gi, filesystem: xfs, mountPath: /srv/data}
    - {name: kubelet, size: 30Gi, kubeletStorage: true}
  bootstrap: {family: Kubeadm}
  userDataSecretRef: {name: user-data, key: data}
  sshKeys:
    - publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHKZxJqhwh4Qm1NaMbcvLs3mQ/HnmyKtVGvHpYSNosrb ops key
  kubelet:
    maxPods: 40
    systemReserved: {cpu: 50m, memory: 100Mi}
    evictionHard: {memory.available: 200Mi}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: real}
spec:
  limits: {cpu: 2}
  disruption: {consolidateAfter: Never}
  template:
    metadata:
      labels: {public: "no", node-role.kubernetes.io/real: ""}
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: real}
      taints: [{key: team, value: "1e3", effect: NoSchedule}]
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: ["2-8"]}]
---
# The pod only asks for a node. It never starts, because the guest can pull no image.
apiVersion: v1
kind: Pod
metadata: {name: pending, namespace: default}
spec:
  tolerations: [{key: team, operator: Exists}]
  containers: [{name: app, image: app.invalid/app}]
