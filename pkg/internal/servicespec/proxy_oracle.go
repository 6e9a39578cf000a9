package servicespec

const oraclePrefix = "service.beta.kubernetes.io/oci-load-balancer-"

var oracleProxyAnnotations = map[string]Annotation{
	oraclePrefix + "ssl-ports":                         TLSPorts,
	oraclePrefix + "tls-secret":                        TLSSecret,
	oraclePrefix + "tls-backendset-secret":             BackendTLSSecret,
	oraclePrefix + "backend-protocol":                  BackendProtocol,
	oraclePrefix + "connection-proxy-protocol-version": ProxyProtocol,
	oraclePrefix + "connection-idle-timeout":           IdleTimeout,
	oraclePrefix + "policy":                            BalancingPolicy,
	"oci.oraclecloud.com/loadbalancer-policy":          BalancingPolicy,
	oraclePrefix + "health-check-interval":             HealthCheckInterval,
	oraclePrefix + "health-check-timeout":              HealthCheckTimeout,
	oraclePrefix + "health-check-retries":              HealthCheckRetries,
	oraclePrefix + "shape":                             ProxyResources,
	oraclePrefix + "shape-flex-min":                    ProxyResources,
	oraclePrefix + "shape-flex-max":                    ProxyResources,
}

// ProxyEquivalent returns our annotation for one of Oracle's that the proxy covers. The values differ: Oracle's
// idle timeout is a number of seconds, and its health checks' times are numbers of milliseconds.
func ProxyEquivalent(key string) (Annotation, bool) {
	ours, found := oracleProxyAnnotations[key]
	return ours, found
}
