// Package servicespec reads what a Service asks of its load balancer, for the cloud controller manager and the plugin.
//
// The API server does not check annotations, so a mistake in one reaches us on a Service that may be carrying traffic.
// Parse therefore returns all that it could read along with the mistakes, and callers go on serving what is served.
package servicespec

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Spec is a Service's wishes.
type Spec struct {
	Ports, NodePorts []Port
	// ForeignInternal is another cloud's annotation that counts as Internal, if any. It binds only addresses that the
	// Service has yet to get, so it is no part of Requests.
	ForeignInternal string
	// Requests has one entry for each IP family.
	Requests []Request
	// Type is AnyType unless an annotation names one, or works with only one.
	Type AddressType
	// SharedKey is empty for an address of the Service's own.
	SharedKey string
	// Count is how many addresses each request is for, or zero if the Service does not say.
	Count int
	// KeepDenied means that the annotation is there, and false.
	Keep, KeepDenied bool
	// Local means that only nodes with a ready endpoint serve.
	Local bool
	// NodeSelector is nil when any node will do.
	NodeSelector labels.Selector
	// FailoverAfter is zero for the default.
	FailoverAfter time.Duration
	// Firewall is the most that the Service allows.
	Firewall FirewallMode
	// SourceRanges is empty for anywhere.
	SourceRanges []netip.Prefix
	// Proxy is nil unless an annotation asks for one.
	Proxy *Proxy
}

// Parse reads a Service, and reports every mistake together. Even then the Spec holds all that could be read,
// which is enough to keep the addresses that the Service has on a healthy node.
func Parse(service *corev1.Service) (Spec, error) {
	p := parser{service: service}
	s := Spec{Local: service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal, Firewall: FirewallAll}
	s.Ports, s.NodePorts = p.ports()
	s.Requests = p.requests()
	s.Type, s.SharedKey, s.Count = p.addressType(), p.sharedKey(), p.count(s.Requests)
	s.ForeignInternal = foreignInternal(service)
	s.SourceRanges = p.sourceRanges()
	p.read(KeepFloatingIP, func(text string) (err error) {
		s.Keep, err = parseBool(text)
		s.KeepDenied = !s.Keep && err == nil
		return err
	})
	p.read(NodeSelector, func(text string) (err error) {
		s.NodeSelector, err = labels.Parse(text)
		return err
	})
	p.read(FailoverAfter, func(text string) (err error) {
		if s.FailoverAfter, err = time.ParseDuration(text); err != nil || s.FailoverAfter <= 0 {
			s.FailoverAfter, err = 0, fmt.Errorf("%q is not a positive duration, such as 30s", text)
		}
		return err
	})
	p.read(Firewall, s.Firewall.Set)
	s.Proxy = readProxy(&p)
	p.refuseUnknownAnnotations()
	return s, p.err()
}

type parser struct {
	service  *corev1.Service
	mistakes []string
}

func (p *parser) failf(format string, args ...any) {
	p.mistakes = append(p.mistakes, fmt.Sprintf(format, args...))
}

func (p *parser) err() error {
	if len(p.mistakes) == 0 {
		return nil
	}
	return errors.New(strings.Join(p.mistakes, "; "))
}

func (p *parser) value(key Annotation) string {
	return strings.TrimSpace(p.service.Annotations[string(key)])
}

// read hands an annotation to parse, if it is set.
func (p *parser) read(key Annotation, parse func(text string) error) {
	if text := p.value(key); text != "" {
		if err := parse(text); err != nil {
			p.failf("annotation %s: %v", key, err)
		}
	}
}

func (p *parser) refuseUnknownAnnotations() {
	for _, key := range slices.Sorted(maps.Keys(p.service.Annotations)) {
		if strings.HasPrefix(key, annotationPrefix) && !slices.Contains(annotations, Annotation(key)) && !slices.Contains(proxyAnnotations, Annotation(key)) {
			p.failf("annotation %s is not known", key)
		}
	}
}

func (p *parser) ports() (ports, nodePorts []Port) {
	for _, declared := range p.service.Spec.Ports {
		port := NewPort(declared.Port, declared.Protocol)
		if !isCarried(port.Protocol) {
			p.failf("port %s: the rack carries only TCP and UDP", port)
			continue
		}
		ports = append(ports, port)
		if declared.NodePort != 0 {
			nodePorts = append(nodePorts, NewPort(declared.NodePort, port.Protocol))
		}
	}
	if number := p.service.Spec.HealthCheckNodePort; number != 0 {
		nodePorts = append(nodePorts, NewPort(number, corev1.ProtocolTCP))
	}
	return ports, nodePorts
}

// sourceRanges prefers the field to the older annotation, as Kubernetes does.
func (p *parser) sourceRanges() []netip.Prefix {
	texts, origin := p.service.Spec.LoadBalancerSourceRanges, "spec.loadBalancerSourceRanges"
	if text := p.value(corev1.AnnotationLoadBalancerSourceRangesKey); len(texts) == 0 && text != "" {
		texts, origin = strings.Split(text, ","), "annotation "+corev1.AnnotationLoadBalancerSourceRangesKey
	}
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			p.failf("%s: %q is not a CIDR range", origin, text)
			continue
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%q is not true or false", text)
	}
	return value, nil
}

// FirewallMode is how much of the VPC's firewall is opened for a Service. Each mode includes the one before.
type FirewallMode int

const (
	// FirewallNone writes no rule.
	FirewallNone FirewallMode = iota
	// FirewallFrontend opens the Service's ports on the holder.
	FirewallFrontend
	// FirewallAll also opens the Service's node ports within the VPC.
	FirewallAll
)

var firewallModeNames = []string{"None", "Frontend", "All"}

func (m FirewallMode) String() string { return firewallModeNames[m] }

// Type implements pflag.Value.
func (FirewallMode) Type() string { return "mode" }

// Set reads a mode's name, in any case.
func (m *FirewallMode) Set(text string) error {
	index := slices.IndexFunc(firewallModeNames, func(name string) bool { return strings.EqualFold(name, text) })
	if index < 0 {
		return fmt.Errorf("%q is not None, Frontend or All", text)
	}
	*m = FirewallMode(index)
	return nil
}

// LegacyDescription is what Oxide's own cloud controller manager writes.
const LegacyDescription = "Managed by oxide-cloud-controller-manager."

// LegacyName is the name under which Oxide's cloud controller manager looks for a Service's address.
// Different Services can arrive at the same one.
func LegacyName(clusterName, namespace, service string) string {
	name := clusterName + "-" + namespace + "-" + service
	return strings.TrimRight(name[:min(len(name), validation.DNS1035LabelMaxLength)], "-")
}
