package nodes

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodehelpers "k8s.io/component-helpers/node/util"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// InstanceMaxAge is how long a stopped instance can go unnoticed. Its list makes most of an idle process's requests.
	InstanceMaxAge = 6 * time.Second

	// namesMaxAge is how long advice on the firewall can use the old name of a VPC or a subnet.
	namesMaxAge = 5 * time.Minute
	// disksMinAge lets a burst of new Nodes share a list of disks.
	disksMinAge = 10 * time.Second
	// daemonSetsArrive is how long startup taints may keep DaemonSets' pods off a new Node.
	daemonSetsArrive = 5 * time.Minute

	// SledLabel is on a Node if the token may read which sled its instance is on.
	SledLabel = "topology.k8s.oxide/sled"

	controlPlaneLabel      = "node-role.kubernetes.io/control-plane"
	clusterAutoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	// maxEphemeralIPs is one for each IP family.
	maxEphemeralIPs = 2
)

// Tracker makes Snapshots. Only ReadHosts sends requests, and only one goroutine may call it.
type Tracker struct {
	*Watches
	lister    corelisters.NodeLister
	inventory *inventory.Inventory
	clusterID string
	// names holds the names of VPCs and subnets, by ID.
	names            map[string]string
	namesForgottenAt time.Time
	// disksStale means that a node has come since disksReadAt.
	disksStale  bool
	disksReadAt time.Time
	// withLocalDisk holds instance IDs. The set is replaced, never changed.
	withLocalDisk atomic.Pointer[sets.Set[string]]
	// hosts is by instance ID, and nil until the rack has been read. The map is replaced, never changed.
	hosts atomic.Pointer[map[string]firewallrules.Host]
}

// NewTracker returns a Tracker that has not read the rack yet.
func NewTracker(watches *Watches, lister corelisters.NodeLister, inv *inventory.Inventory, clusterID string) *Tracker {
	return &Tracker{Watches: watches, lister: lister, inventory: inv, clusterID: clusterID, names: map[string]string{}}
}

// HasHosts reports whether ReadHosts has run since ForgetHosts.
func (t *Tracker) HasHosts() bool { return t.hosts.Load() != nil }

// ForgetHosts is for when nobody will keep the inventory fresh for a while.
func (t *Tracker) ForgetHosts() { t.hosts.Store(nil) }

// ReadHosts learns the primary NIC of each running Node, and reports whether any is new.
// The inventory reads them once for each run of an instance.
func (t *Tracker) ReadHosts(ctx context.Context, now time.Time) (learned bool, err error) {
	if now.Sub(t.namesForgottenAt) > namesMaxAge {
		t.names, t.namesForgottenAt = map[string]string{}, now
	}
	known, hosts := ptr.Deref(t.hosts.Load(), nil), map[string]firewallrules.Host{}
	for _, node := range t.list() {
		id, _ := ownership.InstanceID(node.Spec.ProviderID)
		host, wasKnown := known[id]
		// After one failure the rest would only add to the rack's trouble.
		if instance, _ := t.inventory.Instances.Peek(id); err == nil && instance.State.IsUp() && IsInitialised(node) {
			var read firewallrules.Host
			if read, err = t.readHost(ctx, instance); err == nil {
				host = read
			}
			err = oxide.IgnoreGone(err)
		}
		if host.Instance != "" {
			hosts[id], learned = host, learned || !wasKnown
		}
	}
	if t.disksStale = t.disksStale || learned; t.disksStale && err == nil && now.Sub(t.disksReadAt) >= disksMinAge {
		t.disksReadAt = now
		err = t.readDisks(ctx)
	}
	t.hosts.Store(&hosts)
	return learned || known == nil, err
}

// readDisks gives up soon, as it only refines a choice between nodes.
func (t *Tracker) readDisks(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	disks, err := t.inventory.Disks.Select(ctx, 0, oxide.Disk.IsLocal)
	if err != nil {
		return err
	}
	ids := sets.New[string]()
	for _, disk := range disks {
		ids.Insert(disk.Status.InstanceID)
	}
	t.withLocalDisk.Store(&ids)
	t.disksStale = false
	return nil
}

func (t *Tracker) readHost(ctx context.Context, instance oxide.Instance) (firewallrules.Host, error) {
	nics, err := t.inventory.NICs(ctx, instance)
	primary := slices.IndexFunc(nics, func(nic oxide.NIC) bool { return nic.Primary })
	if err != nil || primary < 0 {
		return firewallrules.Host{}, err
	}
	nic := nics[primary]
	if t.names[nic.SubnetID] == "" {
		err = t.readNames(ctx, nic.VPCID)
	}
	return firewallrules.Host{Instance: instance.Name, VPCID: nic.VPCID, VPC: t.names[nic.VPCID], Subnet: t.names[nic.SubnetID], IPs: nic.IPs}, err
}

func (t *Tracker) readNames(ctx context.Context, vpcID string) error {
	vpc, err := t.inventory.Client.VPCView(ctx, vpcID)
	if err != nil {
		return err
	}
	subnets, err := t.inventory.Client.VPCSubnetList(ctx, vpcID)
	t.names[vpcID] = vpc.Name
	for _, subnet := range subnets {
		t.names[subnet.ID] = subnet.Name
	}
	return err
}

func (t *Tracker) list() []*corev1.Node {
	// A lister fails only on a selector.
	nodes, _ := t.lister.List(labels.Everything())
	return nodes
}

// Snapshot returns the nodes, by name, as the caches have them. External is as in Snapshot.
func (t *Tracker) Snapshot(external map[netip.Addr]string, now time.Time) *Snapshot {
	// Until the watches have synced, nothing shows whether a node is protected.
	synced, hosts, claims := t.HasSynced(), ptr.Deref(t.hosts.Load(), nil), t.claimsByProviderID()
	attached, up, withLocalDisk := t.attachments(), sets.New[string](), ptr.Deref(t.withLocalDisk.Load(), nil)
	for _, id := range external {
		if instance, _ := t.inventory.Instances.Peek(id); instance.State.IsUp() {
			up.Insert(id)
		}
	}
	var nodes []*Node
	for _, object := range t.list() {
		id, err := ownership.InstanceID(object.Spec.ProviderID)
		if err != nil {
			continue
		}
		instance, _ := t.inventory.Instances.Peek(id)
		_, isKarpenters := ownership.Ours(instance.Description, t.clusterID, ownership.NodeClaim)
		node := &Node{
			Instance:  Instance{InstanceID: id, State: instance.State, Host: hosts[id]},
			Heartbeat: t.lease(object.Name).Heartbeat, Repairable: isKarpenters && synced,
		}
		node.describe(object, claims[object.Spec.ProviderID], byIndex[*podSummary](t.pods, nodeIndex, object.Name), now)
		node.SledBound = withLocalDisk.Has(id) && instance.AutoRestartPolicy != oxide.RestartNever
		node.readAddresses(object, external, attached[id])
		nodes = append(nodes, node)
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	snapshot := NewSnapshot(nodes, external)
	snapshot.Up = up
	return snapshot
}

// attachments counts what an instance has, whoever it belongs to.
type attachments struct{ floatingIPs, subnets int }

// attachments returns them by instance ID.
func (t *Tracker) attachments() map[string]attachments {
	byInstance := map[string]attachments{}
	for _, ip := range t.inventory.FloatingIPs.Cached(func(ip oxide.FloatingIP) bool { return ip.InstanceID != "" }) {
		count := byInstance[ip.InstanceID]
		count.floatingIPs++
		byInstance[ip.InstanceID] = count
	}
	for _, subnet := range t.inventory.ExternalSubnets.Cached(func(subnet oxide.ExternalSubnet) bool { return subnet.InstanceID != "" }) {
		count := byInstance[subnet.InstanceID]
		count.subnets++
		byInstance[subnet.InstanceID] = count
	}
	return byInstance
}

// describe fills in what the cluster says of a node.
func (n *Node) describe(object *corev1.Node, claim claimSummary, pods []*podSummary, now time.Time) {
	n.Name, n.Labels, n.Health = object.Name, object.Labels, n.health(object, now)
	n.Drifted = claim.drifted || object.Spec.Unschedulable
	n.ControlPlane, n.Excluded = n.Labels.Has(controlPlaneLabel), isExcluded(object)
	n.Sled, n.Young = n.Labels[SledLabel], now.Sub(object.CreationTimestamp.Time) < daemonSetsArrive
	n.Elastic = n.Labels.Has(NodePoolLabel) && !slices.ContainsFunc(object.Spec.Taints, dedicates)
	switch {
	case object.DeletionTimestamp != nil, claim.deleting, HasTaint(object, clusterAutoscalerTaint):
		n.Lifecycle = placement.Deleting
	case HasTaint(object, DisruptedTaint):
		n.Lifecycle = placement.Disrupted
	}
	n.Repairable = n.Repairable && !claim.protected && !isProtected(object)
	for _, pod := range pods {
		n.HostPorts, n.Repairable = append(n.HostPorts, pod.hostPorts...), n.Repairable && !pod.protected
	}
}

func (n *Node) readAddresses(object *corev1.Node, external map[netip.Addr]string, attached attachments) {
	ephemeral := 0
	for _, address := range object.Status.Addresses {
		ip, err := netip.ParseAddr(address.Address)
		switch _, isMovable := external[ip]; {
		case err != nil:
		case address.Type == corev1.NodeInternalIP:
			n.InternalIPs = append(n.InternalIPs, ip)
		case address.Type == corev1.NodeExternalIP && !isMovable:
			ephemeral++
		}
	}
	n.Slots = oxide.MaxExternalIPs - min(ephemeral, maxEphemeralIPs)
	n.FreeSlots, n.FreeSubnetSlots = n.Slots-attached.floatingIPs, oxide.MaxSubnetsPerInstance-attached.subnets
	n.Reachable = ephemeral+attached.floatingIPs > 0
	n.Host.Reachable = n.Reachable
	if n.Families = placement.FamiliesOf(n.Host.IPs...); n.Host.Instance == "" {
		n.Families = placement.IPv4 | placement.IPv6
	}
}

// health leaves a silent kubelet to each Frontend to judge, as each has its own limit: see Silence.
func (n *Node) health(object *corev1.Node, now time.Time) placement.Health {
	_, network := nodehelpers.GetNodeCondition(&object.Status, corev1.NodeNetworkUnavailable)
	if network != nil && network.Status == corev1.ConditionTrue {
		return placement.Unhealthy
	}
	switch _, ready := nodehelpers.GetNodeCondition(&object.Status, corev1.NodeReady); {
	case !n.IsUp(), ready == nil, ready.Status == corev1.ConditionFalse, ready.Status == corev1.ConditionUnknown && n.Heartbeat.Lease == 0:
		return placement.Unhealthy
	case n.State != oxide.Running, ready.Status != corev1.ConditionTrue, !IsInitialised(object), n.Host.Instance == "", n.Heartbeat.IsLate(now):
		return placement.HealthUnknown
	}
	return placement.Healthy
}

// dedicates reports whether a taint keeps pods off for good, unlike those that report a node's state.
func dedicates(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && taint.Key != DisruptedTaint && !nominated.IsTaint(taint) &&
		!strings.HasPrefix(taint.Key, "node.kubernetes.io/")
}

// isExcluded reads the label as Kubernetes' service controller does: any value but a false one excludes.
func isExcluded(node *corev1.Node) bool {
	text, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	value, err := strconv.ParseBool(text)
	return labelled && (err != nil || value)
}

// IsInitialised reports whether a cloud controller manager has lifted the taint with which a Node joins.
func IsInitialised(node *corev1.Node) bool {
	return !HasTaint(node, cloudproviderapi.TaintExternalCloudProvider)
}

// HasTaint reports whether a Node has a taint with the key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}
