# A replicated store with one member to a node, on that node's Local disk.
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: store}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  dataDisks: [{name: data, type: Local, size: 500Gi, mountPath: /var/lib/volumes}]
  bootstrap: {family: Kubeadm}
---
# Its disruption settings are the defaults, so an empty node is consolidated at once.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: store}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: store}
      taints: [{key: store, effect: NoSchedule}]
      requirements:
      - {key: karpenter.k8s.oxide/instance-cpu, operator: In, values: ["4"]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store, namespace: data}
spec:
  replicas: 10
  podManagementPolicy: Parallel
  serviceName: store
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      nodeSelector: {karpenter.sh/nodepool: store}
      tolerations:
      - {key: store}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5} # 300 by default
      containers:
      - name: store
        image: example.com/store
        resources: {requests: {cpu: "3", memory: 8Gi}}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      storageClassName: local
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 400Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: store, namespace: data}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: store}}
