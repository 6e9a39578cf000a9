package servicespec

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Scope says whether an address must, or must not, come from the operator's internal pools.
type Scope int

// The scopes. AnyScope keeps whatever address the Service has.
const (
	AnyScope Scope = iota
	InternalScope
	ExternalScope
)

// Request asks for one address: by IP, from a Pool, by the Name of an existing one, or else by Version and Scope.
type Request struct {
	// Origin is the annotation or field that asked, for messages.
	Origin string
	IP     netip.Addr
	Pool   string
	Name   string
	// Version is empty, or a guess, when only the rack can tell it, from Pool or Name.
	Version oxide.IPVersion
	Scope   Scope
}

// IsDefault reports whether a request only follows the Service's IP families.
func (r Request) IsDefault() bool { return r.Origin == ipFamiliesField }

// NamesFloatingIP reports whether a request comes from an annotation of Oxide's cloud controller manager that gives the address.
func (r Request) NamesFloatingIP() bool { return r.Origin == "annotation "+string(FloatingIP) }

const loadBalancerIPField = "spec.loadBalancerIP"

func (p *parser) requests() []Request {
	var requests []Request
	for _, key := range []Annotation{FloatingIP, FloatingIPPool, FloatingIPVersion, FloatingIPName, SubnetPool} {
		p.read(key, func(text string) error {
			named, err := namedRequests(key, text)
			if key == SubnetPool {
				p.guessFamilies(named)
			}
			requests = append(requests, named...)
			return err
		})
	}
	scope := p.scope()
	if len(requests) == 0 || scope == InternalScope {
		requests = append(requests, p.familyRequests(scope)...)
	}
	requests = p.withLoadBalancerIP(requests)
	p.refuseMixedOrigins(requests)
	return requests
}

// guessFamilies pairs subnet pools with the Service's IP families. The guess is for a token that cannot read the pools.
func (p *parser) guessFamilies(requests []Request) {
	versions := []oxide.IPVersion{oxide.IPv4, oxide.IPv6}
	if p.familyRequests(AnyScope)[0].Version == oxide.IPv6 {
		slices.Reverse(versions)
	}
	for i := range requests {
		requests[i].Version = versions[i]
	}
}

func namedRequests(key Annotation, text string) ([]Request, error) {
	items := strings.Split(text, ",")
	if len(items) > 2 {
		return nil, errors.New("a Service has at most two addresses, one of each IP family")
	}
	var requests []Request
	for _, item := range items {
		request, err := namedRequest(key, strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		request.Origin = "annotation " + string(key)
		requests = append(requests, request)
	}
	if len(requests) == 2 && requests[0].Version != "" && requests[0].Version == requests[1].Version {
		return nil, errors.New("two addresses must be of different IP families")
	}
	return requests, nil
}

func namedRequest(key Annotation, text string) (Request, error) {
	switch {
	case key == FloatingIP:
		return requestFor(text)
	case key == FloatingIPVersion:
		if version := oxide.IPVersion(text); version == oxide.IPv4 || version == oxide.IPv6 {
			return Request{Version: version}, nil
		}
		return Request{}, fmt.Errorf("%q is not v4 or v6", text)
	case len(validation.IsDNS1035Label(text)) > 0 && !oxide.IsID(text):
		return Request{}, fmt.Errorf("%q is not a name or an ID", text)
	case key == FloatingIPPool, key == SubnetPool:
		return Request{Pool: text}, nil
	}
	return Request{Name: text}, nil
}

func requestFor(text string) (Request, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return Request{}, fmt.Errorf("%q is not an IP address", text)
	}
	return Request{IP: ip.Unmap(), Version: oxide.VersionOf(ip.Unmap())}, nil
}

func (p *parser) scope() Scope {
	scope := AnyScope
	p.read(Internal, func(text string) error {
		internal, err := parseBool(text)
		if internal {
			scope = InternalScope
		} else if err == nil {
			scope = ExternalScope
		}
		return err
	})
	return scope
}

const ipFamiliesField = "spec.ipFamilies"

func (p *parser) familyRequests(scope Scope) []Request {
	origin := ipFamiliesField
	if scope == InternalScope {
		origin = "annotation " + string(Internal)
	}
	var requests []Request
	for _, family := range p.service.Spec.IPFamilies {
		version := oxide.IPv4
		if family == corev1.IPv6Protocol {
			version = oxide.IPv6
		}
		requests = append(requests, Request{Origin: origin, Version: version, Scope: scope})
	}
	if len(requests) == 0 {
		return []Request{{Origin: origin, Version: oxide.IPv4, Scope: scope}}
	}
	return requests
}

// withLoadBalancerIP pins the address of one family. An annotation that says the same is no conflict.
func (p *parser) withLoadBalancerIP(requests []Request) []Request {
	text := strings.TrimSpace(p.service.Spec.LoadBalancerIP)
	if text == "" {
		return requests
	}
	pinned, err := requestFor(text)
	if err != nil {
		p.failf("%s: %v", loadBalancerIPField, err)
		return requests
	}
	pinned.Origin = loadBalancerIPField
	if slices.ContainsFunc(requests, func(r Request) bool { return r.IP == pinned.IP }) {
		return requests
	}
	index := slices.IndexFunc(requests, func(r Request) bool { return r.Origin == ipFamiliesField && r.Version == pinned.Version })
	switch {
	case index >= 0:
		requests[index] = pinned
	case requests[0].Origin == ipFamiliesField:
		p.failf("%s: %s is not of a family in %s", loadBalancerIPField, text, ipFamiliesField)
	default:
		requests = append(requests, pinned)
	}
	return requests
}

func (p *parser) refuseMixedOrigins(requests []Request) {
	var origins []string
	for _, request := range requests {
		if request.Origin != ipFamiliesField && !slices.Contains(origins, request.Origin) {
			origins = append(origins, request.Origin)
		}
	}
	if len(origins) > 1 {
		p.failf("%s each choose the address: keep one", strings.Join(origins, " and "))
	}
}
