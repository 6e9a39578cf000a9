apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress, namespace: ingress}
spec:
  replicas: 2
  selector: {matchLabels: {app: ingress}}
  template:
    metadata: {labels: {app: ingress}}
    spec:
      containers:
      - name: proxy
        image: example.com/proxy
        resources: {requests: {cpu: 250m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: public, namespace: ingress}
spec:
  type: LoadBalancer
  selector: {app: ingress}
  ports: [{name: https, port: 443}]
---
# A second address on the same port needs a second node.
apiVersion: v1
kind: Service
metadata: {name: partners, namespace: ingress}
spec:
  type: LoadBalancer
  selector: {app: ingress}
  ports: [{name: https, port: 443}]
