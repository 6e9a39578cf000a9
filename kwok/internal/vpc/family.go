package vpc

import (
	"net/netip"
	"slices"
)

// family is all that differs between IPv4 and IPv6.
type family struct {
	// nft is nftables' word for the family, icmp that for its ICMP, and rackICMP the firewall's.
	nft, icmp, rackICMP string
	// flags are what ip(8) needs for an address to be usable at once.
	flags string

	gateway, controlPlane netip.Addr
	// outside begins with the source of the site's connections to external addresses, unless a program asks for another.
	outside []netip.Addr
	pods    netip.Prefix
	// podBits is the length of one guest's share of pods.
	podBits int
}

var (
	ipv4 = family{
		nft: "ip", icmp: "icmp", rackICMP: "icmp",
		gateway: netip.MustParseAddr("192.0.2.254"), controlPlane: ControlPlane,
		outside: []netip.Addr{netip.MustParseAddr("203.0.113.10"), netip.MustParseAddr("198.51.100.10"), Services},
		pods:    netip.MustParsePrefix("10.244.0.0/16"), podBits: 24,
	}
	ipv6 = family{
		nft: "ip6", icmp: "icmpv6", rackICMP: "icmp6", flags: "nodad",
		gateway: netip.MustParseAddr("fe80::1"), controlPlane: netip.MustParseAddr("2001:db8:2::1"),
		outside: []netip.Addr{netip.MustParseAddr("2001:db8:113::10"), netip.MustParseAddr("2001:db8:100::10")},
		pods:    netip.MustParsePrefix("fd00:10:244::/48"), podBits: 64,
	}
	families = []family{ipv4, ipv6}
)

func (f family) has(address netip.Addr) bool { return address.BitLen() == f.gateway.BitLen() }

// site returns the addresses of the simulator's own namespace.
func (f family) site() []netip.Addr { return slices.Concat(f.outside, []netip.Addr{f.controlPlane}) }

// podsOf returns the pod range of the guest with a number.
func (f family) podsOf(number uint8) netip.Prefix {
	bytes := f.pods.Addr().AsSlice()
	bytes[f.podBits/8-1] = number
	address, _ := netip.AddrFromSlice(bytes) // It has the length that it came with.
	return netip.PrefixFrom(address, f.podBits)
}

// needs reports whether a range of the rack's overlaps an address that the network has for itself.
func (f family) needs(prefix netip.Prefix) bool {
	return prefix.Overlaps(f.pods) || prefix.Contains(f.gateway) || slices.ContainsFunc(f.site(), prefix.Contains)
}
