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
    # Image name, put after `registry`.
    name: karpenter-provider-oxide
    # Image tag. Empty means the chart's appVersion.
    tag: ""
    # Pins the image, as sha256:….
    digest: ""
  # When the kubelet pulls the image.
  imagePullPolicy: IfNotPresent

crds:
  # Apply the CRDs, ours and Karpenter's, from a hook before each install and upgrade. They stay when the release is uninstalled.
  install: true

# Karpenter's feature gates. These three let a full rack roll and repair. An unknown one fails the render.
featureGates: {NodeRepair: true, TerminateFirstDrift: true, TerminateFirstRepair: true}
# The catalogue of instance types, as JSON text. Empty means the built-in one.
instanceTypes: ""

volumes:
  # Let the provider make PersistentVolumes, for StorageClasses with the provisioner `k8s.oxide/disk`.
  enabled: false
  # Name of such a StorageClass to install with it. Empty installs none.
  storageClass: oxide-disk
  # Make that class the cluster's default.
  defaultClass: false
  # What becomes of a disk when its claim is deleted: `Delete` or `Retain`.
  reclaimPolicy: Delete

ports:
  # Serves /metrics over HTTP.
  metrics: 8080
  # Serves the probes.
  health: 8081

apiServer:
  # Where pods on the host's network reach the API server. Empty means its cluster IP, which needs kube-proxy or its replacement.
  host: ""
  # The port that goes with `host`.
  port: 6443

# Run on the host's network. Each replica then needs a node of its own, and Pod Security must be `privileged`.
hostNetwork: false
# The default uses the node's resolver, as cluster DNS may be waiting for a node from Karpenter.
dnsPolicy: Default
# DNS settings, as in a pod.
dnsConfig: {}
# Requests and limits. Go's collector is told the memory limit.
resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 1Gi}}
# Priority class of the pods.
priorityClassName: system-cluster-critical
# Taints to tolerate. The pods never run on a node that Karpenter manages.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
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
# Affinity of the pods. Karpenter's own nodes are always ruled out. `podAntiAffinity` replaces the preference for separate nodes.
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

dashboard:
  # Install the Grafana dashboard, which covers both programs, as a ConfigMap.
  enabled: false
  # Labels by which Grafana's sidecar finds dashboards.
  labels: {grafana_dashboard: "1"}
