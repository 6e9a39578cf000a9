# The shop's nodes.
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: web # Billed to the shop.
spec:
  template:
    metadata:
      # oxide: This label belongs to AWS, and would be untrue of a node here.
      #   | eks.amazonaws.com/nodegroup: web
      labels:
        team: shop
    spec:
      nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: default}
      # oxide: The rack has no spot capacity.
      #   | # Cheap where we can.
      #   | - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
      # oxide: Shapes have no family. What is left of one is its GiB for each vCPU.
      #   | - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, m6i, r6i], minValues: 3}
      # oxide: Memory is in GiB here, not MiB.
      #   | - key: karpenter.k8s.aws/instance-memory
      #   |   operator: Gt
      #   |   values: ["8191"] # The JVM needs it.
      # oxide: The rack is one region and one zone.
      #   | - {key: topology.kubernetes.io/zone, operator: In, values: [${REGION}a, ${REGION}b]}
      # oxide: minValues of karpenter.k8s.oxide/instance-memory-per-cpu is lowered from 3 to the 2 that
      #   the rack has.
      requirements:
        - key: karpenter.sh/capacity-type
          operator: In
          values: ["on-demand"]
        - {key: karpenter.k8s.oxide/instance-memory-per-cpu, operator: In, values: ["4", "8"], minValues: 2}
        - key: karpenter.k8s.oxide/instance-memory
          operator: Gt
          values: ["7"]
        # Ours alone.
        - {key: example.com/tier, operator: In, values: [web]}
      # oxide: The agent that lifts this taint runs only on AWS.
      #   | - {key: ebs.csi.aws.com/agent-not-ready, effect: NoExecute}
      # oxide: node.cilium.io/agent-not-ready is for this cluster's CNI, which lifts it.
      startupTaints:
        - effect: NoExecute
          key: node.cilium.io/agent-not-ready
          value: "true"
  limits:
    cpu: ${CPU_LIMIT}
---
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata:
  name: default
# oxide: No equivalent: an instance has no cloud identity.
#   | role: KarpenterNodeRole-${CLUSTER_NAME} # From Terraform.
# oxide: No equivalent: the VPC's firewall rules apply to every node in it.
#   | securityGroupSelectorTerms:
#   |   - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
# oxide: WARNING: userData is left out: it uses eks, which is for AWS or its images. The provider
#   joins the node itself, so put back only what else you need.
#   | userData: |
#   |   #!/bin/bash
#   |   /etc/eks/bootstrap.sh shop
# oxide: WARNING: A volume of 2Ti is cut to 1023Gi, the most for a disk that is not Local.
spec:
  # oxide: The image.
  #   | amiSelectorTerms:
  #   |   - alias: al2023@latest
  imageSelectorTerms:
    - name: ubuntu-k8s
  # oxide: The subnet.
  #   | subnetSelectorTerms:
  #   |   - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  subnetSelectorTerms:
    - vpc: default
  # oxide: Each node gets an address from the silo's default pool.
  #   | associatePublicIPAddress: true
  network:
    ephemeralIPs:
      - family: IPv4
  # oxide: WARNING: kubelet.clusterDNS was the old cluster's. Put it back only if this one has DNS at
  #   that address.
  #   | clusterDNS: [172.20.0.10]
  # oxide: WARNING: The NodeClass has no kubelet.registryPullQPS. Set it in the image.
  #   | registryPullQPS: 20
  kubelet:
    maxPods: 58
    # oxide: WARNING: The kubelet's settings take no expressions here, so the default holds.
    #   | memory: "max_pods * 11"
    kubeReserved: {cpu: 200m}
  # oxide: Sizes are in whole Gi. Volume types, IOPS, throughput and encryption settings have no
  #   equivalent.
  #   | blockDeviceMappings:
  #   |   - deviceName: /dev/xvda
  #   |     ebs: {volumeSize: 100G, volumeType: gp3}
  #   |   - deviceName: /dev/xvdb
  #   |     ebs:
  #   |       volumeType: gp3
  #   |       volumeSize: 2Ti
  bootDisk:
    size: 94Gi
  # oxide: The family.
  bootstrap:
    family: Kubeadm
  # oxide: A disk is mounted only if it has mountPath or kubeletStorage. A dead node is waited for,
  #   unless its other disks are marked scratch.
  dataDisks:
    - name: xvdb
      size: 1023Gi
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
  # oxide: No equivalent.
  #   | service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
  # oxide: WARNING: These annotations put a proxy before the Service. It gets no address unless the
  #   CCM's chart has its namespace in proxy.namespaces.
  annotations:
    external-dns.alpha.kubernetes.io/hostname: shop.example.com
    # oxide: WARNING: It is internal. The CCM's --internal-ip-pools must name a pool for it.
    #   | service.beta.kubernetes.io/aws-load-balancer-scheme: internal
    k8s.oxide/internal: "true"
    # oxide: WARNING: Certificates stay with AWS. Put yours in the kubernetes.io/tls Secret web-tls.
    #   | service.beta.kubernetes.io/aws-load-balancer-ssl-cert: arn:aws:acm:us-east-1:111122223333:certificate/shop
    k8s.oxide/tls-secret: "web-tls"
    # oxide: TLS ends at the proxy on these ports.
    #   | service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
    k8s.oxide/tls-ports: "443"
# oxide: The cloud controller manager serves only Services that have no class.
#   | loadBalancerClass: service.k8s.aws/nlb
spec:
  type: LoadBalancer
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
      # oxide: The rack has no spot capacity.
      #   | karpenter.sh/capacity-type: spot
      # oxide: The nearest shapes, as <vCPU>-<GiB>.
      #   | node.kubernetes.io/instance-type: m5.xlarge
      nodeSelector:
        karpenter.sh/capacity-type: "on-demand"
        node.kubernetes.io/instance-type: "4-16"
      # oxide: WARNING: The rack is one zone, so pods cannot be spread over zones. Use
      #   topology.k8s.oxide/sled if Nodes have that label, or else kubernetes.io/hostname with a
      #   NodeClass whose sledSpread.policy is Required.
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
      containers:
      - name: web
