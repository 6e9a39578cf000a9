// Package vpc does to real IPv4 packets what a rack's network does.
//
//	site: the simulator's own namespace          router                 guests
//	  192.0.2.1      the control plane      ┌───────────────┐      ┌ 172.30.0.5, pods 10.244.1.0/24
//	  192.0.2.2      rack API, registry ────┤ NAT, firewall ├──────┤
//	  203.0.113.10   a client               └───────────────┘      └ 172.30.0.6, pods 10.244.2.0/24
//	  198.51.100.10  another client
//
// The control plane stands for instances, so it is inside every VPC. The rest of the site is outside: it reaches a
// guest only at an external address, and sees only that. No namespace has a route to anything else.
package vpc

import "net/netip"

// The site's addresses, from the ranges that are kept for documentation.
var (
	ControlPlane = netip.MustParseAddr("192.0.2.1")
	// Services is also written in the node image, as containerd's mirror.
	Services = netip.MustParseAddr("192.0.2.2")
	// Client is the source of the site's connections to external addresses, unless a program asks for OtherClient.
	Client      = netip.MustParseAddr("203.0.113.10")
	OtherClient = netip.MustParseAddr("198.51.100.10")

	gateway = netip.MustParseAddr("192.0.2.254")
	site    = []netip.Addr{ControlPlane, Services, Client, OtherClient}
)

// Pods holds a /24 for each guest. The router carries it in place of a CNI's overlay. The node image names it too.
var Pods = netip.MustParsePrefix("10.244.0.0/16")
