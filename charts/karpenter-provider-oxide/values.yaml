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

deployment:
  # One replica leads and the others stand by.
  replicas: 2
  image:
    # Image name, put after `registry`.
    name: karpenter-provider-oxide
    # Image tag. Empty means the chart's appVersion.
    tag: ""
    # Pins the image, as sha256:….
    digest: ""
  # When the kubelet pulls the image.
  imagePullPolicy: IfNotPresent

crds:
  # Install and upgrade the CRDs, ours and Karpenter's, with the release. They stay when it is uninstalled.
  install: true

# Karpenter's feature gates. These three let a full rack roll and repair.
featureGates: {NodeRepair: true, TerminateFirstDrift: true, TerminateFirstRepair: true}
# The catalogue of instance types, as JSON text. Empty means the built-in one.
instanceTypes: ""

ports:
  # Serves /metrics over HTTP.
  metrics: 8080
  # Serves the probes.
  health: 8081

# The default uses the node's resolver, as cluster DNS may be waiting for a node from Karpenter.
dnsPolicy: Default
# Requests and limits. Go's collector is told the memory limit.
resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 1Gi}}
# Priority class of the pods.
priorityClassName: system-cluster-critical
# Taints to tolerate. The pods never run on a node that Karpenter manages.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/etcd, operator: Exists, effect: NoExecute}
# Flags without their dashes, such as `oxide-qps: 20`.
flags: {}
# More environment variables, as in a container, such as HTTPS_PROXY.
env: []
# Names of Secrets for pulling the image.
imagePullSecrets: []
# Annotations for the pods.
podAnnotations: {}
# Labels for the pods.
podLabels: {}
# Labels that a node must have to run the pods.
nodeSelector: {}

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

dashboard:
  # Install the Grafana dashboard, which covers both programs, as a ConfigMap.
  enabled: false
  # Labels by which Grafana's sidecar finds dashboards.
  labels: {grafana_dashboard: "1"}
