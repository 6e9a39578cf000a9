apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  replicas: 3
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: edge}}}
      containers:
      - name: edge
        image: example.com/edge
        resources: {requests: {cpu: 500m, memory: 512Mi}}
---
# Two addresses on two nodes, for round-robin DNS.
apiVersion: v1
kind: Service
metadata:
  name: www
  annotations: {k8s.oxide/address-type: Routed, k8s.oxide/address-count: "2"}
spec: {type: LoadBalancer, selector: {app: edge}, externalTrafficPolicy: Local, ports: [{port: 443}]}
---
# Two Services on one floating IP.
apiVersion: v1
kind: Service
metadata:
  name: dns-udp
  annotations: {k8s.oxide/shared-address: dns}
spec: {type: LoadBalancer, selector: {app: edge}, ports: [{port: 53, protocol: UDP}]}
---
apiVersion: v1
kind: Service
metadata:
  name: dns-tcp
  annotations: {k8s.oxide/shared-address: dns}
spec: {type: LoadBalancer, selector: {app: edge}, ports: [{port: 53}]}
