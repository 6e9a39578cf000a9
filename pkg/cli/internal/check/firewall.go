package check

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	sshPort       = 22
	apiServerPort = 6443
	kubeletPort   = 10250
)

// sensitivePorts are the ports of a node that a floating IP should never expose.
var sensitivePorts = servicespec.PortRanges{
	{First: sshPort, Last: sshPort, Protocol: corev1.ProtocolTCP},
	{First: kubeletPort, Last: kubeletPort, Protocol: corev1.ProtocolTCP},
}

// firewallCheck asks whether nodes can reach each other, and what the rules let in through each address.
// It uses the CCM's own reading of the rules, so that the two never disagree.
type firewallCheck struct{ *facts }

func (f firewallCheck) run() []Finding {
	found := findings{check: "firewall"}
	for _, subnet := range f.nodeSubnets() {
		if !f.isOpenWithin(subnet) {
			found.add(Warning, "Restore the VPC's allow-internal-inbound rule, or allow the ports that your distribution and CNI need between nodes.",
				"no rule lets nodes in subnet %s reach each other on ports %d and %d", subnet.Path(), apiServerPort, kubeletPort)
		}
	}
	addresses := f.inventory.Addresses()
	for i := range f.Services {
		for _, address := range addresses {
			if cluster.HasAddress(&f.Services[i], address) {
				f.judgeService(&found, &f.Services[i], address)
			}
		}
	}
	if len(f.Services) == 0 && f.installed.FirewallMode() == servicespec.FirewallNone {
		return found.orOK("nodes can reach each other; a LoadBalancer Service will need a rule, or firewallMode: Frontend in the CCM's values")
	}
	return found.orOK("nodes can reach each other, and no Service's port is closed")
}

// nodeSubnets are those that have nodes or will get them, and all of them while that is unknown.
func (f firewallCheck) nodeSubnets() []project.Subnet {
	used := map[string]bool{} // by ID
	for _, n := range f.NodeInstances(f.inventory) {
		if _, subnet, found := f.network.Primary(n.Instance.ID); found {
			used[subnet.ID] = true
		}
	}
	for _, class := range f.NodeClasses {
		for _, subnet := range class.Status.Subnets {
			used[subnet.ID] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(f.network.Subnets), func(s project.Subnet) bool { return len(used) > 0 && !used[s.ID] })
}

// isOpenWithin asks what the CCM asks of a Service, with the subnet as the client. The CCM's clients are outside
// the VPC and so known by address only, which is why the subnet's names in the rules are first turned into its block.
func (f firewallCheck) isOpenWithin(subnet project.Subnet) bool {
	rules := slices.Clone(f.inventory.Rules[subnet.VPC])
	for i := range rules {
		hosts := slices.Clone(rules[i].Filters.Hosts)
		for j, host := range hosts {
			if host == (oxide.FirewallEndpoint{Type: oxide.EndpointVPC, Value: subnet.VPC}) || host == (oxide.FirewallEndpoint{Type: oxide.EndpointSubnet, Value: subnet.Name}) {
				hosts[j] = oxide.FirewallEndpoint{Type: oxide.EndpointIPNet, Value: subnet.IPv4Block.String()}
			}
		}
		rules[i].Filters.Hosts = hosts
	}
	opening := firewallrules.Opening{
		Ports:   []servicespec.Port{servicespec.NewPort(apiServerPort, corev1.ProtocolTCP), servicespec.NewPort(kubeletPort, corev1.ProtocolTCP)},
		Sources: []netip.Prefix{subnet.IPv4Block},
	}
	node := firewallrules.Host{VPC: subnet.VPC, Subnet: subnet.Name, IPs: []netip.Addr{subnet.IPv4Block.Addr()}}
	return !slices.ContainsFunc(firewallrules.Advise(rules, opening, node, nil), func(w firewallrules.Warning) bool { return w.Reason == firewallrules.ReasonClosed })
}

func (f firewallCheck) judgeService(found *findings, service *corev1.Service, address project.Address) {
	instance, held := f.inventory.Instance(address.InstanceID)
	nic, subnet, plugged := f.network.Primary(address.InstanceID)
	if !held || !plugged {
		return
	}
	wanted, _ := servicespec.Parse(service) // Mistakes are another check's, and the ports are known in spite of them.
	name := cluster.Name(service)
	opening := firewallrules.Opening{
		Owner: ownership.Mark{Cluster: f.installed.ClusterID(), Kind: ownership.Service, Name: name, UID: service.UID},
		Mode:  min(f.installed.FirewallMode(), wanted.Firewall), Ports: wanted.Ports, Sources: wanted.SourceRanges, Routed: address.Routed,
	}
	// The CCM writes no rule for a port that it has closed, and the check of Services says why.
	if ready := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition); ready != nil {
		opening.Ports = slices.DeleteFunc(opening.Ports, func(port servicespec.Port) bool { return servicespec.IsClosed(ready.Message, port) })
	}
	holder := firewallrules.Host{Instance: instance.Name, VPC: subnet.VPC, Subnet: subnet.Name, IPs: nic.IPs, Reachable: f.isReachable(instance)}
	for _, warning := range firewallrules.Advise(f.inventory.Rules[subnet.VPC], opening, holder, sensitivePorts) {
		switch warning.Reason {
		case firewallrules.ReasonClosed:
			problem, remedy, _ := strings.Cut(warning.Message, ". ")
			found.add(Failure, cmp.Or(remedy, "Remove or narrow the rule that denies them, and see the Service's Events."), "Service %s gets no traffic. %s", name, problem)
		case firewallrules.ReasonExposed:
			if problem, remedy, _ := strings.Cut(warning.Message, ": "); address.Routed {
				found.add(Warning, "On the Service, "+remedy+".", "Service %s: %s", name, problem)
			} else {
				found.add(Warning, "Limit the rule's hosts to your own networks, or remove it.", "%s", problem)
			}
		default:
			found.add(Warning, "Limit the rule's hosts to those ranges, or remove it.", "Service %s: %s", name, warning.Message)
		}
	}
}

// isReachable reports whether an instance has an ephemeral or a floating IP, on which its own ports answer.
func (f firewallCheck) isReachable(instance oxide.Instance) bool {
	return slices.ContainsFunc(f.inventory.FloatingIPs, func(ip oxide.FloatingIP) bool { return ip.InstanceID == instance.ID }) ||
		slices.ContainsFunc(f.NodeInstances(f.inventory), func(n cluster.NodeInstance) bool {
			return n.Instance.ID == instance.ID && len(nodeIPs(n.Node, corev1.NodeExternalIP)) > 0
		})
}
