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
	var guessed blocks
	file.addFloatingIPs(f, clusterID, &guessed)
	file.addExternalSubnets(f, clusterID, &guessed)
	if len(guessed) > 0 {
		file.Notes = append(file.Notes, "A pool's cidr is a guess: a block around the project's addresses from that pool.")
	}
}

func (file *File) addFloatingIPs(f facts, clusterID string, guessed *blocks) {
	file.Pools = []pool{}
	for _, p := range f.pools {
		ips := slices.DeleteFunc(slices.Clone(f.Inventory.FloatingIPs), func(ip oxide.FloatingIP) bool { return ip.PoolID != p.ID })
		var used []netip.Prefix
		for _, ip := range ips {
			used = append(used, netip.PrefixFrom(ip.IP, ip.IP.BitLen()))
		}
		cidr := guessed.add(used)
		file.Pools = append(file.Pools, pool{nameOf(p.Meta), cidr, string(p.Version), p.IsDefault})
		for _, ip := range ips {
			switch _, ours := ownership.Ours(ip.Description, clusterID, ownership.Service); {
			case ours:
			case cidr != "":
				file.FloatingIPs = append(file.FloatingIPs, address{Name: ip.Name, IP: ip.IP.String()})
			default:
				file.FloatingIPs = append(file.FloatingIPs, address{Name: ip.Name, Pool: p.Name})
			}
		}
	}
}

func (file *File) addExternalSubnets(f facts, clusterID string, guessed *blocks) {
	file.SubnetPools = []pool{}
	for _, p := range f.subnetPools {
		subnets := slices.DeleteFunc(slices.Clone(f.Inventory.ExternalSubnets), func(s oxide.ExternalSubnet) bool { return s.PoolID != p.ID })
		var used []netip.Prefix
		for _, s := range subnets {
			used = append(used, s.Subnet)
		}
		cidr := guessed.add(used)
		file.SubnetPools = append(file.SubnetPools, pool{nameOf(p.Meta), cidr, string(p.Version), p.IsDefault})
		for _, s := range subnets {
			switch _, ours := ownership.Ours(s.Description, clusterID, ownership.Service); {
			case ours:
			case cidr != "":
				file.ExternalSubnets = append(file.ExternalSubnets, externalSubnet{Name: s.Name, Subnet: s.Subnet.String()})
			default:
				file.ExternalSubnets = append(file.ExternalSubnets, externalSubnet{Name: s.Name, Pool: p.Name, PrefixLength: s.Subnet.Bits()})
			}
		}
	}
}

// blocks are the ranges that have been guessed for pools of either kind.
type blocks []netip.Prefix

// add finds the smallest block of at least 256 addresses around some subnets. It returns "" if there is none to be had.
func (b *blocks) add(used []netip.Prefix) string {
	if len(used) == 0 {
		return ""
	}
	first := used[0].Addr()
	for bits := first.BitLen() - 8; bits >= min(first.BitLen()/2, used[0].Bits()); bits-- {
		block := netip.PrefixFrom(first, bits).Masked()
		if slices.ContainsFunc(*b, block.Overlaps) {
			break
		}
		if !slices.ContainsFunc(used, func(p netip.Prefix) bool { return !block.Contains(p.Addr()) || p.Bits() < bits }) {
			*b = append(*b, block)
			return block.String()
		}
	}
	return ""
}
