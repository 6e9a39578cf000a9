package convert

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const awsPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

// nlbClasses are those of the AWS Load Balancer Controller and of EKS Auto Mode.
var nlbClasses = []string{"service.k8s.aws/nlb", "eks.amazonaws.com/nlb"}

// insteadOf says what takes the place of an annotation that has no equivalent, where something does.
var insteadOf = map[string]remark{
	"type":            note("There is one kind of load balancer."),
	"nlb-target-type": note("There is one kind of load balancer."),
	"eip-allocations": warning("Elastic IPs stay with AWS. For a fixed address, name one with " + string(servicespec.FloatingIPName) + "."),
	"subnets":         note("No equivalent: choose where the address comes from with " + string(servicespec.FloatingIPPool) + "."),
	"ip-address-type": note("No equivalent: spec.ipFamilies decides the families of the addresses."),
	"security-groups": warning("Security groups no longer guard this Service. Limit its clients with spec.loadBalancerSourceRanges."),
}

// service is a load balancer that is being converted.
type service struct {
	o           *object
	annotations field
	// byController is whether the AWS Load Balancer Controller served it, which has other defaults than Kubernetes' own.
	byController bool
	proxied      bool
}

func convertService(o *object) {
	spec := o.get("spec")
	class := spec.get("loadBalancerClass")
	if spec.get("type").text() != string(corev1.ServiceTypeLoadBalancer) || !o.get("metadata").is(yaml.MappingNode) {
		return
	}
	s := service{o: o, annotations: o.get("metadata", "annotations"), byController: slices.Contains(nlbClasses, class.text())}
	if class.text() != "" && !s.byController {
		o.warn("It is left to the controller of its loadBalancerClass, " + class.text() + ".")
		return
	}
	if s.byController {
		o.drop(spec, note("The cloud controller manager serves only Services that have no class."), class)
	}
	s.byController = s.byController || slices.Contains([]string{"external", "nlb-ip"}, s.aws("type").text())
	s.convertScope()
	if slices.ContainsFunc(spec.get("ports").items(), func(port field) bool { return port.get("protocol").text() == string(corev1.ProtocolUDP) }) {
		o.drop(s.annotations, warning("A Service with a UDP port cannot be proxied. Move its TCP ports to one of their own."),
			s.aws("ssl-cert"), s.aws("ssl-ports"), s.aws("proxy-protocol"))
	} else {
		s.convertTLS()
		s.convertProxyProtocol()
		s.convertTimings()
	}
	for _, f := range s.annotations.fields() {
		if name, found := strings.CutPrefix(f.name(), awsPrefix); found {
			o.drop(s.annotations, cmp.Or(insteadOf[name], note("No equivalent.")), f)
		}
	}
	if s.proxied {
		o.comment(s.annotations, warning("These annotations put a proxy before the Service. It gets no address unless the CCM's chart has its namespace in proxy.namespaces."))
	}
}

func (s *service) aws(name string) field { return s.annotations.get(awsPrefix + name) }

// add leaves alone an annotation that the user has already written.
func (s *service) add(key servicespec.Annotation, value string, r remark, was ...field) {
	s.annotations = s.o.get("metadata").ensure("annotations", yaml.MappingNode)
	if s.annotations.get(string(key)).exists() {
		s.o.drop(s.annotations, note(string(key)+" is already set."), was...)
		return
	}
	was = slices.DeleteFunc(was, func(f field) bool { return !f.exists() })
	s.o.comment(s.annotations.set(string(key), quoted(value)), r, was...)
	for _, f := range was {
		s.annotations.replace(f)
	}
}

func (s *service) addForProxy(key servicespec.Annotation, value string, r remark, was ...field) {
	s.add(key, value, r, was...)
	s.proxied = true
}

// convertScope errs towards privacy: a variable, too, counts as internal.
func (s *service) convertScope() {
	const needs = " The CCM's --internal-ip-pools must name a pool for it."
	scheme, older := s.aws("scheme"), s.aws("internal")
	internal := slices.DeleteFunc(s.annotations.fields(), func(f field) bool { return !servicespec.IsForeignInternal(f.name(), f.text()) })
	switch {
	case hasVariable(scheme.text()) || hasVariable(older.text()):
		s.add(servicespec.Internal, "true", warning("A variable decided whether it is public, so it is taken to be internal."+needs), scheme, older)
	case len(internal) > 0:
		s.add(servicespec.Internal, "true", warning("It is internal."+needs), internal...)
	case s.byController && scheme.text() == "" && older.text() == "":
		s.add(servicespec.Internal, "true", warning("With no scheme, the AWS Load Balancer Controller made it internal."+needs))
	}
	s.o.drop(s.annotations, note("An address comes from the default pool unless "+string(servicespec.Internal)+" is true."), s.aws("scheme"), s.aws("internal"))
}

func (s *service) convertTLS() {
	certificate, protocol := s.aws("ssl-cert"), s.aws("backend-protocol")
	backend := strings.ToLower(protocol.text())
	terminates := certificate.text() != "" && s.tlsPorts() != ""
	if terminates {
		secret := s.o.name() + "-tls"
		s.addForProxy(servicespec.TLSSecret, secret, warning("Certificates stay with AWS. Put yours in the kubernetes.io/tls Secret "+secret+"."), certificate)
		s.addForProxy(servicespec.TLSPorts, s.tlsPorts(), note("TLS ends at the proxy on these ports."), s.aws("ssl-ports"))
		if secret := s.o.name() + "-backend-tls"; backend == "ssl" || backend == "https" {
			s.addForProxy(servicespec.BackendTLSSecret, secret, warning("The proxy verifies the pods, as AWS did not. Put their CA in the Secret "+secret+", as ca.crt."))
		}
	}
	// A network load balancer ignores http, so its ports may well carry something else.
	if isHTTP := backend == "http" || backend == "https" && terminates; isHTTP && !s.isNLB() {
		s.addForProxy(servicespec.BackendProtocol, "HTTP", note("The proxy adds X-Forwarded-For and X-Forwarded-Proto."), protocol)
		return
	}
	s.o.drop(s.annotations, note("Connections are passed on as TCP."), protocol)
}

func (s *service) isNLB() bool { return s.byController || s.aws("type").text() == "nlb" }

// tlsPorts gives numbers for AWS's list of numbers and names, where none or * means all.
func (s *service) tlsPorts() string {
	text := strings.ReplaceAll(s.aws("ssl-ports").text(), " ", "")
	if hasVariable(text) {
		return text
	}
	var numbers []string
	for _, port := range s.o.get("spec", "ports").items() {
		listed := func(item string) bool { return item == port.get("port").text() || item == port.get("name").text() }
		if text == "" || text == "*" || slices.ContainsFunc(strings.Split(text, ","), listed) {
			numbers = append(numbers, port.get("port").text())
		}
	}
	return strings.Join(numbers, ",")
}

func (s *service) convertProxyProtocol() {
	all, attributes := s.aws("proxy-protocol"), s.aws("target-group-attributes")
	switch {
	case all.text() == "*" && !s.isNLB():
		s.addForProxy(servicespec.ProxyProtocol, "1", note("The version that a classic load balancer sends."), all)
	case all.text() == "*":
		s.addForProxy(servicespec.ProxyProtocol, "2", note("The version that a network load balancer sends."), all)
	case strings.Contains(attributes.text(), "proxy_protocol_v2.enabled=true"):
		s.addForProxy(servicespec.ProxyProtocol, "2", note("From proxy_protocol_v2. The other attributes have no equivalent."), attributes)
	}
}

func (s *service) convertTimings() {
	for _, timing := range []struct {
		name string
		ours servicespec.Annotation
		unit string
	}{
		{"connection-idle-timeout", servicespec.IdleTimeout, "s"},
		{"healthcheck-interval", servicespec.HealthCheckInterval, "s"},
		{"healthcheck-timeout", servicespec.HealthCheckTimeout, "s"},
		{"healthcheck-unhealthy-threshold", servicespec.HealthCheckRetries, ""},
	} {
		f := s.aws(timing.name)
		if n, isCount := parseCount(f.text()); isCount && n > 0 || hasVariable(f.text()) {
			s.addForProxy(timing.ours, f.text()+timing.unit, note("The same, for the proxy."), f)
		}
	}
	// The proxy checks the port that it sends to. A path that was meant for another would fail every pod.
	path, port := s.aws("healthcheck-path"), s.aws("healthcheck-port")
	if path.text() != "" && strings.EqualFold(s.aws("healthcheck-protocol").text(), "http") && cmp.Or(port.text(), "traffic-port") == "traffic-port" {
		s.addForProxy(servicespec.HealthCheckPath, path.text(), note("The same, for the proxy."), path, port, s.aws("healthcheck-protocol"))
	}
}
