package servicespec

// Any of these puts HAProxy between a Service's address and its pods.
const (
	// TLSPorts are the ports on which the proxy ends TLS: numbers or names of the Service's ports, separated by commas.
	TLSPorts Annotation = "k8s.oxide/tls-ports"
	// TLSSecret is the `kubernetes.io/tls` Secret, in the Service's namespace, whose certificate those ports present.
	TLSSecret Annotation = "k8s.oxide/tls-secret"
	// BackendTLSSecret is a Secret whose `ca.crt` verifies the pods, to which every port then speaks TLS.
	// If it also has `tls.crt` and `tls.key`, the proxy presents that certificate to them.
	BackendTLSSecret Annotation = "k8s.oxide/backend-tls-secret"
	// BackendProtocol is `TCP`, the default, or `HTTP`, which balances each request and sets `X-Forwarded-For` and `X-Forwarded-Proto`.
	BackendProtocol Annotation = "k8s.oxide/backend-protocol"
	// ProxyProtocol is `1` or `2`: the version of the PROXY protocol that starts each connection to a pod, health checks included.
	ProxyProtocol Annotation = "k8s.oxide/proxy-protocol"
	// IdleTimeout is how long a connection may carry nothing before it is closed, such as `90s` or `1h`. The default is 5 minutes.
	IdleTimeout Annotation = "k8s.oxide/idle-timeout"
	// BalancingPolicy is `RoundRobin`, `LeastConnections` or `IPHash`. The default is `RoundRobin`, or `IPHash` under `sessionAffinity: ClientIP`.
	BalancingPolicy Annotation = "k8s.oxide/balancing-policy"
	// HealthCheckInterval is the time between checks of a pod. The default is `5s`.
	HealthCheckInterval Annotation = "k8s.oxide/health-check-interval"
	// HealthCheckTimeout is how long a pod has to answer a check. The default is `3s`.
	HealthCheckTimeout Annotation = "k8s.oxide/health-check-timeout"
	// HealthCheckRetries is how many checks in a row must fail before a pod is taken out. The default is 3.
	HealthCheckRetries Annotation = "k8s.oxide/health-check-retries"
	// HealthCheckPath is a path, such as `/healthz`, that must answer a GET with 2xx or 3xx on every port. Without it a check only connects.
	HealthCheckPath Annotation = "k8s.oxide/health-check-path"
	// ProxyReplicas is the number of HAProxy pods. The default is 2, and there are never fewer than addresses.
	ProxyReplicas Annotation = "k8s.oxide/proxy-replicas"
	// ProxyResources are the requests and limits of each, such as `cpu=500m,memory=256Mi,limits.memory=1Gi`.
	// The default is `cpu=100m,memory=128Mi`, with no limit.
	ProxyResources Annotation = "k8s.oxide/proxy-resources"
)

var proxyAnnotations = []Annotation{
	TLSPorts, TLSSecret, BackendTLSSecret, BackendProtocol, ProxyProtocol, IdleTimeout, BalancingPolicy,
	HealthCheckInterval, HealthCheckTimeout, HealthCheckRetries, HealthCheckPath, ProxyReplicas, ProxyResources,
}

// What the plugin and monitoring know a proxy by.
const (
	// ProxyCondition is the condition in a Service's status that says whether its proxy does all that the annotations ask.
	ProxyCondition = "k8s.oxide/ProxyReady"
	// ProxyLabel is on every object of a proxy. Its value is the name of the Deployment.
	ProxyLabel = "k8s.oxide/proxy"
	// ProxyForLabel is on the headless Service through which a proxy finds the pods of the Service that it names.
	ProxyForLabel = "k8s.oxide/proxy-for"
	// ProxyStatsPort is where a proxy's pod serves /metrics, /stats and /ready.
	ProxyStatsPort = 8404
)

// The reasons for which ProxyCondition is false, beside a mistake in the Service. All but the first are also Warning Events.
const (
	ReasonProxyStarting    = "ProxyStarting"
	ReasonSecretUnusable   = "ProxySecretUnusable"
	ReasonProxyUnavailable = "ProxyUnavailable"
)
