# Twenty nodes that hold no data, and five addresses in front of them.
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: shop}
spec:
  imageSelectorTerms: [{name: "ubuntu-k8s*"}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: Kubeadm}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: shop}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: shop}
      requirements:
      - {key: karpenter.k8s.oxide/instance-cpu, operator: In, values: ["4"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 40
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      tolerations:
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5} # 300 by default
      containers:
      - name: shop
        image: example.com/shop
        resources: {requests: {cpu: 1500m, memory: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: storefront}
spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 443}]}
---
apiVersion: v1
kind: Service
metadata: {name: partners}
spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 443}]}
---
apiVersion: v1
kind: Service
metadata: {name: admin}
spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 8443}]}
---
apiVersion: v1
kind: Service
metadata: {name: mail}
spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 25}]}
---
apiVersion: v1
kind: Service
metadata: {name: events}
spec: {type: LoadBalancer, selector: {app: shop}, ports: [{port: 8883}]}
