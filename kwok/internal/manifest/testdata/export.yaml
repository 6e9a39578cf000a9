# As from: kubectl get deploy,pods,svc,pvc,jobs,hpa -A -o yaml
apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: shop, uid: 6f0d, resourceVersion: "81", generation: 4, creationTimestamp: "2026-01-02T03:04:05Z"}
  spec:
    replicas: 2
    template:
      metadata: {creationTimestamp: null, labels: {released: 2026-01-02}}
      spec: {serviceAccountName: web, containers: [{name: web}]}
  status: {replicas: 2}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-x2x9k
    namespace: shop
    labels: {pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, uid: 77aa, controller: true}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-1
    namespace: shop
    ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: db, uid: 88bb, controller: true}]
  spec: {nodeName: worker-3, priority: 0, containers: [{name: db}]}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: migrate, namespace: shop}
  status: {phase: Succeeded}
- apiVersion: v1
  kind: Service
  metadata: {name: web, namespace: shop, finalizers: [service.kubernetes.io/load-balancer-cleanup]}
  spec: {type: LoadBalancer, clusterIP: 10.43.0.9, clusterIPs: [10.43.0.9]}
- apiVersion: v1
  kind: Service
  metadata: {name: kubernetes, namespace: default}
  spec: {type: ClusterIP}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
  spec: {volumeName: pvc-1234}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: web, namespace: shop}
