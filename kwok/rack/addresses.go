package rack

import (
	"fmt"
	"net/netip"
)

// addressBlock hands out the lowest free address, so a freed address is soon someone else's.
type addressBlock struct {
	prefix netip.Prefix
	first  netip.Addr
	// keepLast holds back the block's last address, and limit, if set, caps how many are in use.
	keepLast bool
	limit    int
	taken    map[netip.Addr]bool
	// No address below lowest is free.
	lowest netip.Addr
}

func newPoolBlock(prefix netip.Prefix, limit int) *addressBlock {
	first := prefix.Addr()
	// Starting a large pool at .1 keeps its addresses looking like those of hosts.
	if first.BitLen()-prefix.Bits() >= 8 {
		first = first.Next()
	}
	return &addressBlock{prefix: prefix, first: first, lowest: first, limit: limit, taken: map[netip.Addr]bool{}}
}

func newSubnetBlock(prefix netip.Prefix) *addressBlock {
	const reserved = 5
	first := prefix.Addr()
	for range reserved {
		first = first.Next()
	}
	return &addressBlock{prefix: prefix, first: first, lowest: first, keepLast: true, taken: map[netip.Addr]bool{}}
}

// take claims the address, or for the zero value any address.
func (b *addressBlock) take(ip netip.Addr) (netip.Addr, bool) {
	if !ip.IsValid() {
		for b.taken[b.lowest] {
			b.lowest = b.lowest.Next()
		}
		ip = b.lowest
	}
	usable := b.prefix.Contains(ip) && !ip.Less(b.first) && (!b.keepLast || b.prefix.Contains(ip.Next()))
	if !usable || b.taken[ip] || (b.limit > 0 && len(b.taken) >= b.limit) {
		return netip.Addr{}, false
	}
	b.taken[ip] = true
	return ip, true
}

func (b *addressBlock) release(ip netip.Addr) {
	delete(b.taken, ip)
	if ip.IsValid() && ip.Less(b.lowest) {
		b.lowest = ip
	}
}

func versionOf(ip netip.Addr) string {
	if ip.Is4() {
		return "v4"
	}
	return "v6"
}

// parseBlock reads a CIDR block of an IP version, or of either if version is empty.
func parseBlock(key, text, version string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || (version != "" && versionOf(prefix.Addr()) != version) {
		return prefix, fmt.Errorf("%s: %q is not an IP%s block in CIDR form", key, text, version)
	}
	return prefix.Masked(), nil
}
