// Package vpc does to real packets what a rack's network does.
//
//	site: the simulator's own namespace          router                 guests
//	  192.0.2.1      the control plane      ┌───────────────┐      ┌ 172.30.0.5, pods 10.244.1.0/24
//	  192.0.2.2      rack API, registry ────┤ NAT, firewall ├──────┤
//	  203.0.113.10   a client               └───────────────┘      └ 172.30.0.6, pods 10.244.2.0/24
//	  198.51.100.10  another client
//
// The control plane stands for instances, so it is inside every VPC. The rest of the site is outside: it reaches a
// guest only at an external address, and sees only that. No namespace has a route to anything else.
// IPv6 has the same plan, for the guests whose interface has an address of that family.
package vpc

import "net/netip"

// The site's IPv4 addresses, from the ranges that are kept for documentation.
var (
	ControlPlane = netip.MustParseAddr("192.0.2.1")
	// Services is also written in the node image, as containerd's mirror.
	Services = netip.MustParseAddr("192.0.2.2")
)

// PodRanges holds a range of each family for each guest. The router carries them in place of a CNI's overlay.
// The node image names them too.
func PodRanges() []netip.Prefix { return []netip.Prefix{ipv4.pods, ipv6.pods} }
