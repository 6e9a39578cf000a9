apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database, namespace: data}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  serviceName: database
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      serviceAccountName: database
      containers:
      - name: database
        image: example.com/database
        resources: {requests: {cpu: "2", memory: 16Gi}}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      storageClassName: fast
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 100Gi}}
