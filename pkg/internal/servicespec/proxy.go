package servicespec

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Policy is how a proxy chooses a pod.
type Policy int

var policyNames = []string{"RoundRobin", "LeastConnections", "IPHash"}

func (p Policy) String() string { return policyNames[p] }

func (p Policy) choice() choice[Policy] { return choice[Policy]{p.String(), p} }

// The policies.
const (
	RoundRobin Policy = iota
	LeastConnections
	IPHash
)

// Proxy is what a Service asks of its proxy. No field can hold text that would mean anything to HAProxy's parser.
type Proxy struct {
	// TLSPorts holds every port that may have been meant, even when the annotation has a mistake.
	TLSPorts                    []int32
	TLSSecret, BackendTLSSecret string
	HTTP                        bool
	// ProxyProtocol is its version, or zero for none.
	ProxyProtocol int
	IdleTimeout   time.Duration
	Policy        Policy
	Check         HealthCheck
	// Replicas is zero, and Resources empty, if the Service does not say.
	Replicas  int
	Resources corev1.ResourceRequirements
}

// HealthCheck is how a proxy checks each pod.
type HealthCheck struct {
	Interval, Timeout time.Duration
	Retries           int
	// Path is empty for a check that only connects.
	Path string
}

// ProxyAnnotations returns those of a Service's annotations that ask for a proxy.
func ProxyAnnotations(service *corev1.Service) map[string]string {
	p, set := parser{service: service}, map[string]string{}
	for _, key := range proxyAnnotations {
		if text := p.value(key); text != "" {
			set[string(key)] = text
		}
	}
	return set
}

// ParseProxy is Parse for the proxy alone. It returns nil for a Service that asks for none.
func ParseProxy(service *corev1.Service) (*Proxy, error) {
	p := parser{service: service}
	proxy := readProxy(&p)
	return proxy, p.err()
}

const (
	maxProxyReplicas = 64
	// maxProxyCPUs is the most threads that every HAProxy can run.
	maxProxyCPUs   = 64
	minProxyMemory = 64 << 20
	// maxTimeout is within HAProxy's limit of 2^31 milliseconds.
	maxTimeout = 24 * 24 * time.Hour
)

func readProxy(p *parser) *Proxy {
	if !slices.ContainsFunc(proxyAnnotations, func(key Annotation) bool { return p.value(key) != "" }) {
		return nil
	}
	proxy := &Proxy{IdleTimeout: 5 * time.Minute, Check: HealthCheck{Interval: 5 * time.Second, Timeout: 3 * time.Second, Retries: 3}}
	if p.service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		proxy.Policy = IPHash
	}
	p.read(TLSPorts, into(&proxy.TLSPorts, func(text string) ([]int32, error) { return parseTLSPorts(text, p.service.Spec.Ports) }))
	p.read(TLSSecret, into(&proxy.TLSSecret, parseSecretName))
	p.read(BackendTLSSecret, into(&proxy.BackendTLSSecret, parseSecretName))
	p.read(BackendProtocol, into(&proxy.HTTP, oneOf(choice[bool]{"TCP", false}, choice[bool]{"HTTP", true})))
	p.read(ProxyProtocol, into(&proxy.ProxyProtocol, oneOf(choice[int]{"1", 1}, choice[int]{"2", 2})))
	p.read(IdleTimeout, into(&proxy.IdleTimeout, durationFrom(time.Second)))
	p.read(BalancingPolicy, into(&proxy.Policy, oneOf(RoundRobin.choice(), LeastConnections.choice(), IPHash.choice())))
	p.read(HealthCheckInterval, into(&proxy.Check.Interval, durationFrom(100*time.Millisecond)))
	p.read(HealthCheckTimeout, into(&proxy.Check.Timeout, durationFrom(100*time.Millisecond)))
	p.read(HealthCheckRetries, into(&proxy.Check.Retries, numberUpTo(100)))
	p.read(HealthCheckPath, into(&proxy.Check.Path, parsePath))
	p.read(ProxyReplicas, into(&proxy.Replicas, numberUpTo(maxProxyReplicas)))
	p.read(ProxyResources, into(&proxy.Resources, parseResources))

	switch ports, secret := p.value(TLSPorts) != "", p.value(TLSSecret) != ""; {
	case ports && !secret:
		p.failf("annotation %s needs a certificate: name its Secret in %s", TLSPorts, TLSSecret)
	case secret && !ports:
		p.failf("annotation %s is for no port: list the ports in %s", TLSSecret, TLSPorts)
	}
	for _, port := range p.service.Spec.Ports {
		if port.Protocol == corev1.ProtocolUDP {
			p.failf("port %d/UDP cannot be proxied: move it to a Service of its own, or remove the proxy's annotations", port.Port)
		}
	}
	return proxy
}

// into stores whatever parse returns, which beside an error is as much as it could read.
func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

type choice[T any] struct {
	name  string
	value T
}

func oneOf[T any](choices ...choice[T]) func(string) (T, error) {
	return func(text string) (none T, _ error) {
		var names []string
		for _, c := range choices {
			if strings.EqualFold(c.name, text) {
				return c.value, nil
			}
			names = append(names, c.name)
		}
		return none, fmt.Errorf("%q is not %s or %s", text, strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
	}
}

func durationFrom(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < least || duration > maxTimeout {
			return 0, fmt.Errorf("%q is not a duration with a unit, such as 30s, from %s to %.0fh", text, least, maxTimeout.Hours())
		}
		return duration, nil
	}
}

func numberUpTo(most int) func(string) (int, error) {
	return func(text string) (int, error) {
		number, err := strconv.Atoi(text)
		if err != nil || number < 1 || number > most {
			return 0, fmt.Errorf("%q is not a number from 1 to %d", text, most)
		}
		return number, nil
	}
}

var nameOrNumber = regexp.MustCompile(`[-a-z0-9]+`)

// parseTLSPorts finds the ports even in text such as "[443; 8443]", so that a slip of the pen leaves none open without TLS.
func parseTLSPorts(text string, declared []corev1.ServicePort) (ports []int32, err error) {
	find := func(word string) int {
		return slices.IndexFunc(declared, func(port corev1.ServicePort) bool {
			return word != "" && port.Protocol != corev1.ProtocolUDP && (word == port.Name || word == strconv.Itoa(int(port.Port)))
		})
	}
	for _, word := range nameOrNumber.FindAllString(strings.ToLower(text), -1) {
		if i := find(word); i >= 0 {
			ports = append(ports, declared[i].Port)
		}
	}
	slices.Sort(ports)
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); find(item) < 0 {
			err = fmt.Errorf("the Service has no TCP port %q: add it to spec.ports, or list only numbers or names from there, separated by commas", item)
			break
		}
	}
	return slices.Compact(ports), err
}

func parseSecretName(text string) (string, error) {
	if len(validation.IsDNS1123Subdomain(text)) > 0 {
		return "", fmt.Errorf("%q is not the name of a Secret: it must be in the Service's namespace, and be named without that", text)
	}
	return text, nil
}

// safePath leaves out the quotes, backslashes, spaces, # and $ that HAProxy's parser acts on.
var safePath = regexp.MustCompile(`^/[-A-Za-z0-9._~!&()*+,;=:@/?%]{0,999}$`)

func parsePath(text string) (string, error) {
	if !safePath.MatchString(text) {
		return "", fmt.Errorf("%q is not a path, such as /healthz, of at most 1000 characters: percent-encode spaces, quotes and the like", text)
	}
	return text, nil
}

// plainQuantity has no exponent, on a long one of which Kubernetes' parser would work for hours.
var plainQuantity = regexp.MustCompile(`^[0-9]{1,12}(\.[0-9]{1,3})?(m|k|M|G|T|Ki|Mi|Gi|Ti)?$`)

func parseResources(text string) (corev1.ResourceRequirements, error) {
	none, r := corev1.ResourceRequirements{}, corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for item := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(item, "=")
		key, list := strings.TrimSpace(key), r.Requests
		if limited, isLimit := strings.CutPrefix(key, "limits."); isLimit {
			key, list = limited, r.Limits
		} else {
			key = strings.TrimPrefix(key, "requests.")
		}
		name := corev1.ResourceName(key)
		quantity, err := resource.ParseQuantity(plainQuantity.FindString(strings.TrimSpace(value)))
		if err != nil || quantity.Sign() <= 0 || (name != corev1.ResourceCPU && name != corev1.ResourceMemory) {
			return none, fmt.Errorf("%q is not a request or a limit: write them as in cpu=500m,memory=256Mi,limits.memory=1Gi", strings.TrimSpace(item))
		}
		list[name] = quantity
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if limit, limited := r.Limits[name]; limited && limit.Cmp(r.Requests[name]) < 0 {
			return none, fmt.Errorf("the limit of %s is below its request: raise it", name)
		}
	}
	// A unit that is missing or in the wrong case would otherwise give pods that never start.
	if r.Requests.Cpu().CmpInt64(maxProxyCPUs) > 0 || r.Limits.Cpu().CmpInt64(maxProxyCPUs) > 0 {
		return none, fmt.Errorf("a proxy can have at most %d CPUs: write half of one as 500m", maxProxyCPUs)
	}
	if limit := r.Limits.Memory(); !limit.IsZero() && limit.CmpInt64(minProxyMemory) < 0 {
		return none, fmt.Errorf("a memory limit of %s is too small for HAProxy: make it at least %dMi", limit, minProxyMemory>>20)
	}
	return r, nil
}
