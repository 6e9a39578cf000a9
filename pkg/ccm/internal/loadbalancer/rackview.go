package loadbalancer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// A list costs two requests, so these make most of an idle process's requests.
const (
	// InstanceMaxAge is how long a stopped holder can go unnoticed.
	InstanceMaxAge = 6 * time.Second
	// addressMaxAge is how long a change to an address by hand can.
	addressMaxAge = 20 * time.Second
)

// rackView is what passes know of the rack beyond the inventory's tables. Only the poll and jobs send requests for it.
type rackView struct {
	inventory *inventory.Inventory
	// vpcNames and subnetNames are by ID. Only the poll uses them.
	vpcNames, subnetNames map[string]string

	mu sync.Mutex
	// The maps are replaced, never changed. hosts is by instance ID, and nil until the rack has been read once.
	hosts map[string]firewallrules.Host
	pools map[string]oxide.IPPool
	// failure is that of the last poll.
	failure error
}

func newRackView(inv *inventory.Inventory) *rackView {
	return &rackView{inventory: inv, vpcNames: map[string]string{}, subnetNames: map[string]string{}, pools: map[string]oxide.IPPool{}}
}

func (v *rackView) current() (map[string]firewallrules.Host, map[string]oxide.IPPool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hosts, v.pools
}

// poll keeps the inventory fresh, apart from passes: when lists hang or fail, addresses still move on what is known.
func (r *Reconciler) poll(ctx context.Context) time.Duration {
	r.mu.Lock()
	needed := r.needsRack
	r.mu.Unlock()
	if !needed {
		return time.Hour
	}
	_, instancesErr := r.Inventory.Instances.Select(ctx, InstanceMaxAge, func(oxide.Instance) bool { return false })
	_, addressesErr := r.Inventory.FloatingIPs.Select(ctx, addressMaxAge, func(oxide.FloatingIP) bool { return false })
	err := errors.Join(instancesErr, addressesErr)
	if known, _ := r.rack.current(); err == nil || known != nil {
		err = errors.Join(err, r.readHosts(ctx, known))
	}
	r.rack.mu.Lock()
	defer r.rack.mu.Unlock()
	if err != nil && r.rack.failure == nil {
		klog.FromContext(ctx).Error(err, "Reading the rack; load balancers go by what was last read")
	}
	if r.rack.failure = err; err != nil {
		return 4 * tick
	}
	return tick
}

// readHosts learns the primary NIC of each running Node. The inventory reads them once for each run of an instance.
func (r *Reconciler) readHosts(ctx context.Context, known map[string]firewallrules.Host) error {
	nodes, err := r.Nodes.Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	hosts, learned := make(map[string]firewallrules.Host, len(nodes)), known == nil
	for _, node := range nodes {
		id, _ := ownership.InstanceID(node.Spec.ProviderID)
		host, wasKnown := known[id]
		// After one failure the rest would only add to the rack's trouble.
		if instance, _ := r.Inventory.Instances.Peek(id); err == nil && isUp(instance.State) && isInitialised(node) {
			var read firewallrules.Host
			if read, err = r.rack.readHost(ctx, instance); err == nil {
				host = read
			}
			err = oxide.IgnoreGone(err)
		}
		if host.Instance != "" {
			hosts[id], learned = host, learned || !wasKnown
		}
	}
	r.rack.mu.Lock()
	r.rack.hosts = hosts
	r.rack.mu.Unlock()
	if learned {
		r.Wake()
	}
	return err
}

func (v *rackView) readHost(ctx context.Context, instance oxide.Instance) (firewallrules.Host, error) {
	nics, err := v.inventory.NICs(ctx, instance)
	primary := slices.IndexFunc(nics, func(nic oxide.NIC) bool { return nic.Primary })
	if err != nil || primary < 0 {
		return firewallrules.Host{}, err
	}
	nic := nics[primary]
	if v.subnetNames[nic.SubnetID] == "" {
		if err := v.readNames(ctx, nic.VPCID); err != nil {
			return firewallrules.Host{}, err
		}
	}
	return firewallrules.Host{Instance: instance.Name, VPC: v.vpcNames[nic.VPCID], Subnet: v.subnetNames[nic.SubnetID], IPs: nic.IPs}, nil
}

func (v *rackView) readNames(ctx context.Context, vpcID string) error {
	vpc, err := v.inventory.Client.VPCView(ctx, vpcID)
	if err != nil {
		return err
	}
	subnets, err := v.inventory.Client.VPCSubnetList(ctx, vpcID)
	v.vpcNames[vpcID] = vpc.Name
	for _, subnet := range subnets {
		v.subnetNames[subnet.ID] = subnet.Name
	}
	return err
}

func (v *rackView) readPool(ctx context.Context, nameOrID string) error {
	pool, err := v.inventory.Client.IPPoolView(ctx, nameOrID)
	if err == nil {
		v.changePools(func(pools map[string]oxide.IPPool) { pools[nameOrID] = pool })
	}
	return err
}

// forgetPool has a pool read again. It may have changed, or its name may be another's now.
func (v *rackView) forgetPool(id string) {
	v.changePools(func(pools map[string]oxide.IPPool) {
		maps.DeleteFunc(pools, func(_ string, pool oxide.IPPool) bool { return pool.ID == id })
	})
}

func (v *rackView) changePools(change func(map[string]oxide.IPPool)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pools = maps.Clone(v.pools)
	change(v.pools)
}

func (v *rackView) lastFailure() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.failure
}

// forgetHosts makes the next Service wait for a poll, as the inventory goes stale while there is none.
func (v *rackView) forgetHosts() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.hosts = nil
}
