package check

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// addressCheck asks whether the rack can give the Services their addresses, and whether the cluster can serve them.
type addressCheck struct{ *facts }

// subnetPools is only a note while nothing needs a routed address, as the pools are the operator's to make.
func (c addressCheck) subnetPools(pools []oxide.SubnetPool, err error) []Finding {
	const check = "subnet-pools"
	needs := c.subnetPoolNeeds()
	if err != nil && len(needs) == 0 {
		return one(check, Skipped, "", "nothing needs a routed address; %v", err)
	}
	return unless(check, err, func() []Finding {
		found := findings{check: check}
		for _, need := range needs {
			need.judge(&found, pools)
		}
		if len(pools) == 0 && len(needs) == 0 {
			return one(check, Skipped, "", "the silo has no subnet pool, which only routed addresses need")
		}
		return found.orOK("%s for routed addresses: %s", output.Count(len(pools), "subnet pool"), poolNames(pools))
	})
}

// subnetPoolNeed is a wish for a new routed address. Otherwise is how to do without.
type subnetPoolNeed struct {
	servicespec.Request
	who, otherwise string
}

func (c addressCheck) subnetPoolNeeds() []subnetPoolNeed {
	var needs []subnetPoolNeed
	byDefault := c.installed.DefaultAddressType() == servicespec.RoutedType
	if byDefault {
		needs = append(needs, subnetPoolNeed{servicespec.Request{Version: oxide.IPv4}, "the CCM's default address type is Routed", "set defaultAddressType to FloatingIP"})
	}
	addresses := c.inventory.Addresses()
	for i := range c.Services {
		service := &c.Services[i]
		has := slices.DeleteFunc(slices.Clone(addresses), func(a project.Address) bool { return !cluster.HasAddress(service, a) })
		for _, request := range routedRequests(service, has, byDefault) {
			needs = append(needs, subnetPoolNeed{request, "Service " + cluster.Name(service) + " wants a routed address", "set " + string(servicespec.Type) + " to FloatingIP"})
		}
	}
	return needs
}

// routedRequests returns those that need a subnet pool. A Service that has its addresses needs no default one.
func routedRequests(service *corev1.Service, has []project.Address, byDefault bool) []servicespec.Request {
	wanted, _ := servicespec.Parse(service) // Mistakes are another check's.
	routed := slices.ContainsFunc(has, func(a project.Address) bool { return a.Routed })
	if wanted.Type == servicespec.FloatingIPType || (wanted.Type == servicespec.AnyType && !routed && (!byDefault || len(has) > 0)) {
		return nil
	}
	var requests []servicespec.Request
	for i, request := range wanted.Requests {
		met := slices.DeleteFunc(slices.Clone(has), func(a project.Address) bool { return !a.Routed || oxide.VersionOf(a.IP) != request.Version })
		optional := i > 0 && request.IsDefault() && ptr.Deref(service.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
		if !request.IsExact() && !optional && len(met) < max(wanted.Count, 1) {
			requests = append(requests, request)
		}
	}
	return requests
}

func (n subnetPoolNeed) judge(found *findings, pools []oxide.SubnetPool) {
	switch {
	case n.Pool != "" && !slices.ContainsFunc(pools, func(p oxide.SubnetPool) bool { return p.Name == n.Pool || p.ID == n.Pool }):
		found.add(Failure, fmt.Sprintf("Ask the rack's operator to link it to the silo, or correct %s. The silo's subnet pools are: %s.", servicespec.SubnetPool, poolNames(pools)),
			"%s, but the silo has no subnet pool %s", n.who, n.Pool)
	case n.Pool == "" && !slices.ContainsFunc(pools, func(p oxide.SubnetPool) bool { return p.IsDefault && p.Version == n.Version }):
		found.add(Failure, fmt.Sprintf("Ask the rack's operator to link one that allows /%d subnets as the default, and to route it to the rack; or %s.", n.Version.Bits(), n.otherwise),
			"%s, but the silo has no default IP%s subnet pool", n.who, n.Version)
	}
}

func poolNames(pools []oxide.SubnetPool) string {
	var names []string
	for _, pool := range pools {
		names = append(names, pool.Name)
	}
	return cmp.Or(output.Some(names), "none")
}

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

// serviceProxy judges what has to catch a floating IP's traffic, which arrives for the holder's private IP.
func (c addressCheck) serviceProxy() []Finding {
	const (
		check  = "service-proxy"
		verify = "Connect to a LoadBalancer Service from outside: the proxy must serve the holder's private IP, which the Service's status or its companion's lists."
	)
	switch proxy := c.Proxy(); {
	case proxy.Name == "":
		return one(check, Warning, verify, "found no kube-proxy, the only service proxy that has been tried with floating IPs")
	case proxy.Name == cluster.KubeRouter:
		return one(check, Failure, "Run kube-router with --run-service-proxy=false, and kube-proxy in nftables or iptables mode, before you create a LoadBalancer Service.",
			"kube-router's service proxy uses IPVS, which would bind a holder's private IP on every node")
	case proxy.Name == cluster.Cilium && !c.installed.UsesCompanions() && (c.installed.CCM != nil || c.showsPrivateAddress()):
		return one(check, Failure, "Set privateAddress: Companion in the CCM's values, which is --private-address=Companion. The change drops no connection.",
			"Cilium replaces kube-proxy, and cuts a node off the network once a Service's status lists its private IP, as it does for a floating IP's holder")
	case proxy.Name == cluster.Cilium && c.installed.CCM == nil:
		return one(check, Warning, "Install the CCM with privateAddress: Companion, as `kubectl oxide values` does. "+verify,
			"Cilium replaces kube-proxy, and has not been tried with floating IPs; without companions it cuts their holders off the network")
	case proxy.Name != cluster.KubeProxy:
		return one(check, Warning, verify, "%s replaces kube-proxy, and has not been tried with floating IPs", proxy.Name)
	case proxy.Mode == "ipvs":
		return one(check, Failure, "Set kube-proxy's mode to nftables or iptables before you create a LoadBalancer Service.",
			"kube-proxy runs in IPVS mode, which would bind a holder's private IP on every node")
	default:
		return one(check, OK, "", "kube-proxy in %s mode", proxy.Mode)
	}
}

// showsPrivateAddress tells the mode of a CCM that runs outside the cluster.
func (c addressCheck) showsPrivateAddress() bool {
	private := map[string]bool{}
	for i := range c.Nodes {
		for _, ip := range nodeIPs(&c.Nodes[i], corev1.NodeInternalIP) {
			private[ip.String()] = true
		}
	}
	return slices.ContainsFunc(c.Services, func(service corev1.Service) bool {
		return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool { return private[in.IP] })
	})
}
