# The shop's nodes.
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: web # Billed to the shop.
spec:
  template:
    metadata:
      labels:
        team: shop
        eks.amazonaws.com/nodegroup: web
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        # Cheap where we can.
        - key: karpenter.sh/capacity-type
          operator: In
          values: [spot, on-demand]
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, m6i, r6i], minValues: 3}
        - key: karpenter.k8s.aws/instance-memory
          operator: Gt
          values: ["8191"] # The JVM needs it.
        - {key: topology.kubernetes.io/zone, operator: In, values: [${REGION}a, ${REGION}b]}
        # Ours alone.
        - {key: example.com/tier, operator: In, values: [web]}
      startupTaints:
        - {key: ebs.csi.aws.com/agent-not-ready, effect: NoExecute}
  limits:
    cpu: ${CPU_LIMIT}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: KarpenterNodeRole-${CLUSTER_NAME} # From Terraform.
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms: &discovery
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms: *discovery
  associatePublicIPAddress: true
  kubelet:
    maxPods: 58
    kubeReserved: {cpu: 200m, memory: "max_pods * 11"}
    clusterDNS: [172.20.0.10]
    registryPullQPS: 20
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: &volume {volumeSize: 100G, volumeType: gp3}
    - deviceName: /dev/xvdb
      ebs:
        <<: *volume
        volumeSize: 2Ti
  userData: |
    #!/bin/bash
    /etc/eks/bootstrap.sh shop
---
apiVersion: v1
kind:   ConfigMap    # Spaced as its owner likes.
metadata: {name: settings}

data:
    on: "yes"
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    external-dns.alpha.kubernetes.io/hostname: shop.example.com
    service.beta.kubernetes.io/aws-load-balancer-scheme: internal
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: arn:aws:acm:us-east-1:111122223333:certificate/shop
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
    service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
spec:
  type: LoadBalancer
  loadBalancerClass: service.k8s.aws/nlb
  ports:
  - {name: http, port: 80}
  - {name: https, port: 443, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    spec:
      nodeSelector:
        karpenter.sh/capacity-type: spot
        node.kubernetes.io/instance-type: m5.xlarge
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
      containers:
      - name: web
