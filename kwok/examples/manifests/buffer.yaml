# Booted room for twelve more pods of the web tier. It needs the feature gate CapacityBuffer.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: web}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [16-48]}
  disruption: {consolidateAfter: 2m}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: web, namespace: default}
template:
  spec:
    containers:
    - name: web
      image: example.com/web
      resources: {requests: {cpu: "3", memory: 8Gi}}
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: web, namespace: default}
spec:
  podTemplateRef: {name: web}
  replicas: 12
