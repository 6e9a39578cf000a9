# Registry and path that hold the image, as given to `make push`. Empty leaves the name bare.
registry: ""

oxide:
  # Secret in the release's namespace with the keys oxide-host, oxide-token and oxide-project. Empty means the Deployment's name.
  secretName: ""
  # PEM certificates of a private CA that signed the rack's certificate.
  caBundle: ""
  # Marks what this cluster owns on the rack. Empty means the UID of kube-system. Give both charts the same.
  clusterID: ""
  # Region label of Nodes. Empty means the silo's name. Give both charts the same.
  region: ""
  # Zone label of Nodes. Empty means the silo's name. Give both charts the same.
  zone: ""

# Replaces the chart's name in the names of objects and in the selector.
name: ""
# For an umbrella chart's `condition`. This chart does not read it.
enabled: true
# Labels for every object, and for the pods.
additionalLabels: {}
# Annotations for every object.
additionalAnnotations: {}

deployment:
  # One replica leads and the others stand by.
  replicas: 2
  image:
    # Image name, put after `registry`. One image holds both programs.
    name: karpenter-provider-oxide
    # Image tag. Empty means the chart's appVersion.
    tag: ""
    # Pins the image, as sha256:….
    digest: ""
  # When the kubelet pulls the image.
  imagePullPolicy: IfNotPresent

# Most that is written to the VPC's firewall: None, Frontend (Service ports) or All (node ports too).
firewallMode: None

# Where the private IP of a floating IP's holder is listed: Status, or Companion for one address in the status.
privateAddress: Status

# The kind of address for a new Service that does not say: FloatingIP or Routed.
defaultAddressType: FloatingIP

placeholders:
  # Run tiny pods that make Karpenter keep one node for each Service that wants the same port.
  enabled: true

proxy:
  # Namespaces whose Services may ask for a proxy. Each must exist, and the CCM gets a role there that can run pods.
  namespaces: []
  # HAProxy 2.2 or later, with bash, as in the official images that are not Alpine's. `registry` is not put before it.
  image: haproxy:3.2
  # Secrets for pulling it, each a name or `{name: …}`. They must be in each of those namespaces.
  imagePullSecrets: []

# Host port for probes and metrics, over HTTPS. It is not the usual 10258, so that a pod can start beside Oxide's own.
port: 10268

apiServer:
  # Where pods on the host's network reach the API server. Empty means its cluster IP, which needs kube-proxy or its replacement.
  host: ""
  # The port that goes with `host`.
  port: 6443

# The pod network may be waiting for Nodes that these pods have yet to initialise. Pod Security must be `privileged` for this.
hostNetwork: true
# The default uses the node's resolver, as cluster DNS waits for an initialised Node.
dnsPolicy: Default
# DNS settings, as in a pod.
dnsConfig: {}
# Requests and limits.
resources: {requests: {cpu: 100m, memory: 128Mi}}
# Priority class of the pods.
priorityClassName: system-cluster-critical
# Taints to tolerate. The pods must run before any Node is initialised or ready, and before the CNI.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/etcd, operator: Exists, effect: NoExecute}
# Flags without their dashes, such as `oxide-qps: 20`. An unknown one fails the render.
flags: {}
# More environment variables, as in a container, such as HTTPS_PROXY.
env: []
# Secrets for pulling the image, each a name or `{name: …}`.
imagePullSecrets: []
# Annotations for the pods.
podAnnotations: {}
# Labels for the pods.
podLabels: {}
# Labels that a node must have to run the pods.
nodeSelector: {}
# Affinity of the pods. Yours replaces the preference for nodes that Karpenter does not manage, or for separate nodes.
affinity: {}
# Spread constraints, as in a pod. Here and in `podAntiAffinity`, a missing `labelSelector` means the replicas.
topologySpreadConstraints: []
# Security context of the pods. Set a field to null to drop it.
podSecurityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
# More volumes, as in a pod.
extraVolumes: []
# Where to mount them, as in a container.
extraVolumeMounts: []

podDisruptionBudget:
  # Let a drain take only one replica at a time.
  enabled: true

serviceMonitor:
  # Have the Prometheus Operator scrape the metrics.
  enabled: false
  # Time between scrapes.
  interval: 30s
  # Labels by which your Prometheus selects ServiceMonitors.
  labels: {}

alerts:
  # Install the alerts as a PrometheusRule.
  enabled: false
  # Labels by which your Prometheus selects rules.
  labels: {}
