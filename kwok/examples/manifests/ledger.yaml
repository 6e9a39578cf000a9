# A database of three, whose disks follow its pods from node to node.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: oxide-disk}
provisioner: k8s.oxide/disk
---
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: volumes}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: Kubeadm}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: volumes}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: volumes}
      requirements:
      - {key: k8s.oxide/volume-set, operator: Exists}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  serviceName: ledger
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      containers:
      - name: ledger
        image: example.com/ledger
        resources: {requests: {cpu: "3", memory: 8Gi}}
        volumeMounts: [{name: data, mountPath: /data}, {name: log, mountPath: /log}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      storageClassName: oxide-disk
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 100Gi}}
  - metadata: {name: log}
    spec:
      storageClassName: oxide-disk
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 10Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ledger}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: ledger}}
