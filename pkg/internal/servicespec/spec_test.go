package servicespec

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func service(loadBalancerIP string, annotations map[Annotation]string) *corev1.Service {
	s := &corev1.Service{Spec: corev1.ServiceSpec{LoadBalancerIP: loadBalancerIP, Ports: []corev1.ServicePort{{Port: 443}}}}
	s.Annotations = map[string]string{}
	for key, value := range annotations {
		s.Annotations[string(key)] = value
	}
	return s
}

func TestParseNamesEveryMistake(t *testing.T) {
	type set = map[Annotation]string
	sctp := service("", nil)
	sctp.Spec.Ports[0].Protocol = corev1.ProtocolSCTP
	for name, tc := range map[string]struct {
		service *corev1.Service
		want    []Annotation
	}{
		"nothing":                     {service("", nil), nil},
		"spaces and case":             {service(" 192.0.2.1", set{Firewall: " frontend\n", KeepFloatingIP: "True", Internal: "false"}), nil},
		"the same address twice":      {service("192.0.2.1", set{FloatingIP: "192.0.2.1"}), nil},
		"others' annotations":         {service("", set{"example.com/x": "y", FloatingIPPool: ""}), nil},
		"address and pool":            {service("", set{FloatingIP: "192.0.2.1", FloatingIPPool: "p"}), []Annotation{FloatingIP, FloatingIPPool}},
		"pool and version":            {service("", set{FloatingIPVersion: "v4", FloatingIPPool: "p"}), []Annotation{FloatingIPVersion, FloatingIPPool}},
		"name and internal":           {service("", set{FloatingIPName: "n", Internal: "true"}), []Annotation{FloatingIPName, Internal}},
		"two different addresses":     {service("192.0.2.2", set{FloatingIP: "192.0.2.1"}), []Annotation{FloatingIP, loadBalancerIPField}},
		"internal and pinned":         {service("192.0.2.2", set{Internal: "true"}), []Annotation{Internal, loadBalancerIPField}},
		"pinned to another family":    {service("2001:db8::1", nil), []Annotation{loadBalancerIPField, ipFamiliesField}},
		"one family twice":            {service("", set{FloatingIP: "192.0.2.1,192.0.2.2"}), []Annotation{FloatingIP}},
		"three pools":                 {service("", set{FloatingIPPool: "a,b,c"}), []Annotation{FloatingIPPool}},
		"a path for a pool":           {service("", set{FloatingIPPool: "../x"}), []Annotation{FloatingIPPool}},
		"several at once":             {service("x", set{FailoverAfter: "-1s", Firewall: "open"}), []Annotation{FailoverAfter, Firewall, loadBalancerIPField}},
		"routed from a subnet pool":   {service("", set{Type: "routed", SubnetPool: "p", AddressCount: " 3", SharedAddress: "DNS_1"}), nil},
		"routed from an IP pool":      {service("", set{Type: "Routed", FloatingIPPool: "p"}), []Annotation{Type, FloatingIPPool, SubnetPool}},
		"floating from a subnet pool": {service("", set{Type: "FloatingIP", SubnetPool: "p"}), []Annotation{Type, SubnetPool}},
		"routed and internal":         {service("", set{Type: "Routed", Internal: "true"}), []Annotation{Type, Internal}},
		"pools of both kinds":         {service("", set{FloatingIPPool: "p", SubnetPool: "p"}), []Annotation{FloatingIPPool, SubnetPool}},
		"several of one address":      {service("192.0.2.1", set{AddressCount: "2"}), []Annotation{AddressCount, loadBalancerIPField}},
		"too many, of no type":        {service("", set{AddressCount: "33", Type: "BGP", SharedAddress: "a/b"}), []Annotation{AddressCount, Type, SharedAddress}},
		"SCTP":                        {sctp, []Annotation{"443/SCTP"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse(tc.service)
			if (err != nil) != (len(tc.want) > 0) {
				t.Fatalf("got %v, want mistakes in %v", err, tc.want)
			}
			for _, named := range tc.want {
				if !strings.Contains(err.Error(), string(named)) {
					t.Errorf("%q does not name %s", err, named)
				}
			}
		})
	}
}

func TestParsePortRange(t *testing.T) {
	for text, want := range map[string]PortRange{
		"443": {443, 443, "TCP"}, " 2379-2380": {2379, 2380, "TCP"}, "8472/udp": {8472, 8472, "UDP"},
		"": {}, "0": {}, "65536": {}, "5-4": {}, "1-": {}, "53/sctp": {}, "ssh": {},
	} {
		if got, err := ParsePortRange(text); got != want || (err != nil) != (want == PortRange{}) {
			t.Errorf("%q: got %v and %v, want %v", text, got, err, want)
		}
	}
}
