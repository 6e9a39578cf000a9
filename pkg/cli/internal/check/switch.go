package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// switchTable is one of the tables in the rack's switch. The rack tells nobody when one is full.
type switchTable struct {
	version oxide.IPVersion
	routes  bool
}

func (t switchTable) size() int {
	if t.routes {
		return oxide.MaxAttachedSubnets
	}
	return oxide.MaxNATEntries
}

func (t switchTable) String() string {
	if t.routes {
		return fmt.Sprintf("%d routes for IP%s subnets", t.size(), t.version)
	}
	return fmt.Sprintf("%d IP%s NAT entries", t.size(), t.version)
}

var switchTables = []switchTable{{oxide.IPv4, false}, {oxide.IPv6, false}, {oxide.IPv4, true}, {oxide.IPv6, true}}

// switchEntries counts what can be seen: the cluster's entries, and at least some of the project's others.
func (c addressCheck) switchEntries() []Finding {
	const fix = "Use fewer and larger nodes, and fewer ephemeral and floating IPs: routed addresses have a table of their own. " +
		"Ask the rack's operator what other tenants use."
	ours, all := c.countEntries()
	found := findings{check: "switch"}
	var uses []string
	for _, table := range switchTables {
		remedy := fix
		if table.routes {
			remedy = "Let Services share addresses, or give some a floating IP. Ask the rack's operator what other tenants use."
		}
		switch {
		case all[table] > table.size():
			found.add(Failure, remedy, "the project needs %d of the rack's %s, and the cluster %d of those: the rack accepts the rest, but they carry no traffic", all[table], table, ours[table])
		case all[table] > table.size()*3/4:
			found.add(Warning, remedy, "the project uses %d of the rack's %s, and the cluster %d of those; all tenants share them", all[table], table, ours[table])
		}
		if ours[table] > 0 || table == switchTables[0] {
			uses = append(uses, fmt.Sprintf("%d of the rack's %s", ours[table], table))
		}
	}
	return found.orOK("the cluster uses %s, which all tenants share", strings.Join(uses, " and "))
}

// countEntries takes ephemeral IPs from the Nodes, since the rack lists them only instance by instance.
func (c addressCheck) countEntries() (ours, all map[switchTable]int) {
	translated, routed := map[string][]netip.Addr{}, map[string][]netip.Addr{} // by instance ID
	floating := map[netip.Addr]bool{}
	for _, ip := range c.inventory.FloatingIPs {
		translated[ip.InstanceID], floating[ip.IP] = append(translated[ip.InstanceID], ip.IP), true
	}
	for _, subnet := range c.inventory.ExternalSubnets {
		routed[subnet.InstanceID] = append(routed[subnet.InstanceID], subnet.Subnet.Addr())
	}
	for _, nic := range c.network.NICs {
		// Its IPv4 address stands for its SNAT slice.
		if i := slices.IndexFunc(nic.IPs, netip.Addr.Is4); nic.Primary && i >= 0 {
			translated[nic.InstanceID] = append(translated[nic.InstanceID], nic.IPs[i])
		}
	}
	isNode := map[string]bool{}
	for _, n := range c.NodeInstances(c.inventory) {
		isNode[n.Instance.ID] = true
		translated[n.Instance.ID] = append(translated[n.Instance.ID], slices.DeleteFunc(nodeIPs(n.Node, corev1.NodeExternalIP), func(ip netip.Addr) bool { return floating[ip] })...)
	}
	ours, all = map[switchTable]int{}, map[switchTable]int{}
	for _, instance := range c.inventory.Instances {
		if instance.State.IsDown() || instance.State == oxide.Creating {
			continue
		}
		_, marked := ownership.Ours(instance.Description, c.installed.ClusterID(), ownership.NodeClaim)
		for routes, ips := range map[bool][]netip.Addr{false: translated[instance.ID], true: routed[instance.ID]} {
			for _, ip := range ips {
				table := switchTable{oxide.VersionOf(ip), routes}
				if all[table]++; marked || isNode[instance.ID] {
					ours[table]++
				}
			}
		}
	}
	return ours, all
}

func nodeIPs(node *corev1.Node, kind corev1.NodeAddressType) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
			ips = append(ips, ip)
		}
	}
	return ips
}
