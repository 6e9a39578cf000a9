apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: store}
spec:
  imageSelectorTerms: [{name: ubuntu-k8s}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  dataDisks: [{name: data, type: Local, size: 100Gi, mountPath: /var/lib/volumes}]
  bootstrap: {family: Kubeadm}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: store}
spec:
  limits: {cpu: "8"} # Or Karpenter launches spares for pods that cannot move.
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: store}
      requirements: [{key: karpenter.k8s.oxide/instance-cpu, operator: In, values: ["4"]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers:
      - name: store
        image: example.com/store
        resources: {requests: {cpu: "3"}}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec: {type: LoadBalancer, selector: {app: store}, ports: [{port: 5432}]}
