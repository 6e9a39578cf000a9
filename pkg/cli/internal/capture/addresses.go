package capture

import (
	"net/netip"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// addAddresses lists the pools, and the addresses that a run will not make itself. The API hides a pool's ranges,
// so each gets a block around its known addresses: a Service that asks for one of them by number then works.
func (file *File) addAddresses(f facts, clusterID string) {
	file.Pools = []pool{}
	var blocks []netip.Prefix
	for _, p := range f.pools {
		ips := slices.DeleteFunc(slices.Clone(f.Inventory.FloatingIPs), func(ip oxide.FloatingIP) bool { return ip.PoolID != p.ID })
		entry := pool{named: nameOf(p.Meta), IPVersion: string(p.Version), Default: p.IsDefault}
		block, known := cover(ips)
		if known = known && !slices.ContainsFunc(blocks, block.Overlaps); known {
			entry.CIDR, blocks = block.String(), append(blocks, block)
		}
		file.Pools = append(file.Pools, entry)
		for _, ip := range ips {
			switch _, ours := ownership.Ours(ip.Description, clusterID, ownership.Service); {
			case ours:
			case known:
				file.FloatingIPs = append(file.FloatingIPs, address{Name: ip.Name, IP: ip.IP.String()})
			default:
				file.FloatingIPs = append(file.FloatingIPs, address{Name: ip.Name, Pool: p.Name})
			}
		}
	}
	if len(blocks) > 0 {
		file.Notes = append(file.Notes, "A pool's cidr is a guess: a block around the project's addresses from that pool.")
	}
}

// cover returns the smallest block of at least 256 addresses that holds all of ips.
func cover(ips []oxide.FloatingIP) (netip.Prefix, bool) {
	if len(ips) == 0 {
		return netip.Prefix{}, false
	}
	first := ips[0].IP
	for bits := first.BitLen() - 8; bits >= first.BitLen()/2; bits-- {
		block := netip.PrefixFrom(first, bits).Masked()
		if !slices.ContainsFunc(ips, func(ip oxide.FloatingIP) bool { return !block.Contains(ip.IP) }) {
			return block, true
		}
	}
	return netip.Prefix{}, false
}
