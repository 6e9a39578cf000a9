package status

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Address is a floating IP or a routed address that the cluster made or uses. A shared one is listed for each Service.
type Address struct {
	IP      string `json:"ip"`
	Name    string `json:"name"`
	Service string `json:"service"`
	// Holder is the Node, or else the instance, that the rack sends the traffic to.
	Holder string `json:"holder"`
	// Ownership is owned, kept or borrowed. It is empty unless the rack was read.
	Ownership string `json:"ownership"`
	Note      string `json:"note,omitempty"`
	Routed    bool   `json:"routed,omitempty"`
	// SharedKey is the key under which Services share it.
	SharedKey string `json:"sharedKey,omitempty"`
}

func (f Facts) addresses(nodes []cluster.NodeInstance) []Address {
	addresses := []Address{}
	if f.Inventory == nil {
		for i := range f.Services {
			addresses = append(addresses, f.shownBy(&f.Services[i])...)
		}
	} else {
		for _, ip := range f.Inventory.Addresses() {
			addresses = append(addresses, f.usesOf(ip, nodes)...)
		}
	}
	addresses = slices.DeleteFunc(addresses, func(a Address) bool { return f.Namespace != "" && !strings.HasPrefix(a.Service, f.Namespace+"/") })
	slices.SortStableFunc(addresses, func(a, b Address) int { return cmp.Compare(a.Service, b.Service) })
	return addresses
}

// usesOf lists an address once for each Service behind it, or once if it is ours and has none.
func (f Facts) usesOf(ip project.Address, nodes []cluster.NodeInstance) (uses []Address) {
	mark, marked := ownership.Ours(ip.Description, f.ClusterID, ownership.Service)
	first, _ := servicespec.SplitIndex(mark)
	address := Address{IP: ip.IP.String(), Name: ip.Name, Service: first.Name, Ownership: "owned", Routed: ip.Routed}
	address.Holder, address.Note = f.holder(ip.InstanceID, nodes)
	if mark.Keep {
		address.Ownership = "kept"
	}
	for i := range f.Services {
		if service := &f.Services[i]; cluster.UsesAddress(service, ip, f.ClusterID) {
			spec, _ := servicespec.Parse(service) // A mistake is listed as pending.
			use := address
			use.Service, use.SharedKey = cluster.Name(service), spec.SharedKey
			if cluster.IsBorrowed(service, ip) {
				use.Ownership = "borrowed"
			}
			uses = append(uses, use)
		}
	}
	if len(uses) == 0 && marked {
		address.Note = "its Service is gone"
		return []Address{address}
	}
	return uses
}

func (f Facts) holder(instanceID string, nodes []cluster.NodeInstance) (name, note string) {
	instance, held := f.Inventory.Instance(instanceID)
	i := slices.IndexFunc(nodes, func(m cluster.NodeInstance) bool { return m.Instance.ID == instanceID })
	switch {
	case !held:
		return "", "attached to nothing"
	case i < 0:
		return instance.Name, "the holder is not a Node of this cluster"
	case instance.State != oxide.Running:
		return nodes[i].Node.Name, "the holder is " + string(instance.State)
	case !conditions.IsReady(nodes[i].Node):
		return nodes[i].Node.Name, "the holder is not Ready"
	}
	return nodes[i].Node.Name, ""
}

// shownBy lists the addresses in a Service's status, without its holders' private IPs. The condition does not say
// which of several holders has which address, so it is quoted.
func (f Facts) shownBy(service *corev1.Service) (shown []Address) {
	spec, _ := servicespec.Parse(service) // A mistake is listed as pending.
	address := Address{Service: cluster.Name(service), SharedKey: spec.SharedKey, Routed: spec.Type == servicespec.RoutedType}
	if ready := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition); ready != nil && ready.Status == metav1.ConditionTrue {
		if holder, one := strings.CutPrefix(ready.Message, "served by node "); one {
			address.Holder, _, _ = strings.Cut(holder, ",")
		} else {
			address.Note = ready.Message
		}
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		private := slices.ContainsFunc(f.Nodes, func(node corev1.Node) bool {
			return slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ingress.IP})
		})
		if _, err := netip.ParseAddr(ingress.IP); err == nil && !private {
			address.IP = ingress.IP
			shown = append(shown, address)
		}
	}
	return shown
}

func (a Address) row() []string {
	var notes []string
	if a.Routed {
		notes = append(notes, "routed")
	}
	if a.SharedKey != "" {
		notes = append(notes, "shared as "+a.SharedKey)
	}
	if a.Note != "" {
		notes = append(notes, a.Note)
	}
	return []string{a.Service, a.IP, cmp.Or(a.Holder, "-"), cmp.Or(a.Ownership, "-"), strings.Join(notes, ", ")}
}
