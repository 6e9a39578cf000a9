package loadbalancer

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/observe"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	controlPlaneLabel      = "node-role.kubernetes.io/control-plane"
	clusterAutoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	// maxEphemeralIPs is one for each IP family.
	maxEphemeralIPs = 2
)

// member is a Node that is an Oxide instance.
type member struct {
	placement.Node
	instanceID string
	state      oxide.RunState
	// host is empty until the instance's NICs have been read.
	host        firewallrules.Host
	internalIPs []netip.Addr
	// heartbeat is zero for a node without a Lease.
	heartbeat observe.Heartbeat
	// repairable members are this cluster's Karpenter nodes that nothing protects.
	repairable bool
}

// fleet is the cluster's members at one moment. Nothing changes it once a pass has made it.
type fleet struct {
	members    []*member
	byName     map[string]*member
	byInstance map[string]*member
	byIP       map[netip.Addr]*member
	// floating are the project's floating IPs at that moment.
	floating sets.Set[netip.Addr]
}

// surroundings is what members are made from, beside their Nodes.
type surroundings struct {
	hosts    map[string]firewallrules.Host
	claims   map[string]observe.Claim
	tenants  map[string]observe.Tenants
	floating sets.Set[netip.Addr]
	// attached counts floating IPs by instance ID.
	attached map[string]int
}

func (r *Reconciler) surveyFleet(hosts map[string]firewallrules.Host, ips []oxide.FloatingIP) *fleet {
	around := surroundings{hosts, r.watches.Claims(), r.watches.Tenants(), sets.New[netip.Addr](), map[string]int{}}
	for _, ip := range ips {
		around.floating.Insert(ip.IP)
		around.attached[ip.InstanceID]++
	}
	// A lister fails only on a selector.
	nodes, _ := r.Nodes.Lister().List(labels.Everything())
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	f := &fleet{
		byName:     make(map[string]*member, len(nodes)),
		byInstance: make(map[string]*member, len(nodes)),
		byIP:       make(map[netip.Addr]*member, len(nodes)),
		floating:   around.floating,
	}
	for _, node := range nodes {
		if id, err := ownership.InstanceID(node.Spec.ProviderID); err == nil {
			f.add(r.memberOf(node, id, around))
		}
	}
	return f
}

// add lets a healthy member win over a stale Node that has the same instance or, once that is deleted, the same address.
func (f *fleet) add(m *member) {
	if twin := f.byInstance[m.instanceID]; twin != nil {
		if twin.Health <= m.Health {
			return
		}
		f.members = slices.DeleteFunc(f.members, func(other *member) bool { return other == twin })
	}
	f.members = append(f.members, m)
	f.byName[m.Name], f.byInstance[m.instanceID] = m, m
	for _, ip := range slices.Concat(m.internalIPs, m.host.IPs) {
		if other := f.byIP[ip]; other == nil || m.Health < other.Health || other.state == "" {
			f.byIP[ip] = m
		}
	}
}

func (r *Reconciler) memberOf(node *corev1.Node, id string, around surroundings) *member {
	instance, _ := r.Inventory.Instances.Peek(id)
	claim, tenants := around.claims[node.Spec.ProviderID], around.tenants[node.Name]
	_, isKarpenters := ownership.Ours(instance.Description, r.ClusterID, ownership.NodeClaim)
	m := &member{
		instanceID: id, state: instance.State, host: around.hosts[id], heartbeat: r.watches.Heartbeat(node.Name),
		repairable: isKarpenters && !claim.Protected && !tenants.Protected && !observe.IsProtected(node.Annotations),
	}
	ephemeral := 0
	for _, address := range node.Status.Addresses {
		switch ip, err := netip.ParseAddr(address.Address); {
		case err != nil:
		case address.Type == corev1.NodeInternalIP:
			m.internalIPs = append(m.internalIPs, ip)
		case address.Type == corev1.NodeExternalIP && !around.floating.Has(ip):
			ephemeral++
		}
	}
	m.Node = placement.Node{
		Name:         node.Name,
		Labels:       node.Labels,
		Health:       r.healthOf(m, node),
		Outlook:      outlookOf(node, claim),
		Drifted:      claim.Drifted || node.Spec.Unschedulable,
		ControlPlane: labels.Set(node.Labels).Has(controlPlaneLabel),
		Excluded:     labels.Set(node.Labels).Has(corev1.LabelNodeExcludeBalancers),
		Families:     familiesOf(m.host.IPs),
		Room:         oxide.MaxExternalIPs - around.attached[id] - min(ephemeral, maxEphemeralIPs),
		HostPorts:    tenants.HostPorts,
	}
	if m.host.Instance == "" {
		m.Families = placement.IPv4 | placement.IPv6
	}
	return m
}

// healthOf leaves a silent kubelet to each Service to judge: see silence.
func (r *Reconciler) healthOf(m *member, node *corev1.Node) placement.Health {
	ready := corev1.ConditionFalse
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition.Status
		}
	}
	switch {
	case !isUp(m.state), ready == corev1.ConditionFalse, ready == corev1.ConditionUnknown && m.heartbeat.Lease == 0:
		return placement.Unhealthy
	case m.state != oxide.Running, ready != corev1.ConditionTrue, !isInitialised(node), m.host.Instance == "", isLate(m.heartbeat, r.Clock.Now()):
		return placement.Doubtful
	}
	return placement.Healthy
}

func outlookOf(node *corev1.Node, claim observe.Claim) placement.Outlook {
	switch {
	case node.DeletionTimestamp != nil, claim.Deleting, hasTaint(node, clusterAutoscalerTaint):
		return placement.Deleting
	case hasTaint(node, observe.DisruptedTaint):
		return placement.Marked
	}
	return placement.Lasting
}

func familiesOf(ips []netip.Addr) placement.Families {
	var families placement.Families
	for _, ip := range ips {
		families |= familyOf(ip)
	}
	return families
}

func familyOf(ip netip.Addr) placement.Families {
	if ip.Is4() {
		return placement.IPv4
	}
	return placement.IPv6
}

// isUp reports whether an instance's guest may be serving, or will be again in a moment.
func isUp(state oxide.RunState) bool {
	return state == oxide.Running || state == oxide.Rebooting || state == oxide.Migrating
}

func isInitialised(node *corev1.Node) bool {
	return !hasTaint(node, cloudproviderapi.TaintExternalCloudProvider)
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// isMostlyDown reports whether the trouble is the rack's, and not a node's.
func (f *fleet) isMostlyDown() bool {
	down := 0
	for _, m := range f.members {
		if m.state.IsDown() {
			down++
		}
	}
	return down > 1 && 2*down > len(f.members)
}
