package inventory

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// An instance's NICs and ephemeral IPs are read once per run, as NICs can change only while it is stopped.

// sweepThreshold is how many unread instances make listing whole subnets cheaper than asking for each.
const sweepThreshold = 4

// longestStart is how long after we saw an instance starting its running still counts as the same run.
const longestStart = 2 * time.Minute

// joinTime is how long Karpenter gives a new instance to join.
const joinTime = 15 * time.Minute

// reading is something read about an instance while it was in the given state.
type reading[T any] struct {
	value        T
	state        oxide.RunState
	stateChanged time.Time
}

func readingOf[T any](instance oxide.Instance, value T) reading[T] {
	return reading[T]{value, instance.State, instance.StateChanged}
}

func (r reading[T]) holdsFor(instance oxide.Instance) bool {
	sinceRead := instance.StateChanged.Sub(r.stateChanged)
	return (r.state == instance.State && sinceRead == 0) ||
		(r.state == oxide.Starting && instance.State == oxide.Running && sinceRead < longestStart)
}

type network struct {
	sweeps singleflight.Group

	mu sync.Mutex
	// The maps are by instance ID.
	nics      map[string]reading[[]oxide.NIC]
	ephemeral map[string]reading[[]netip.Addr]
	// swept holds the instances that the last sweep looked for, found or not.
	swept map[string]bool
	// vpcs holds the IDs of the VPCs in which callers' instances were found.
	vpcs map[string]bool
}

func newNetwork() *network {
	return &network{
		nics:      map[string]reading[[]oxide.NIC]{},
		ephemeral: map[string]reading[[]netip.Addr]{},
		vpcs:      map[string]bool{},
	}
}

// NICs returns an instance's NICs, by name. Callers must not change the slice.
func (inv *Inventory) NICs(ctx context.Context, instance oxide.Instance) ([]oxide.NIC, error) {
	n := inv.network
	if nics, found := recall(n, n.nics, instance); found {
		return nics, nil
	}
	// A failed sweep is no failure: the read below gives the verdict.
	_, _, _ = n.sweeps.Do("", func() (any, error) { return nil, inv.sweepNICs(ctx) })
	if nics, found := recall(n, n.nics, instance); found {
		return nics, nil
	}
	nics, err := inv.Client.InstanceNetworkInterfaceList(ctx, instance.ID)
	if err != nil {
		return nil, err
	}
	n.rememberNICs(instance, nics)
	return nics, nil
}

// EphemeralIPs returns an instance's ephemeral addresses. The API has no list of them for a project.
func (inv *Inventory) EphemeralIPs(ctx context.Context, instance oxide.Instance) ([]netip.Addr, error) {
	n := inv.network
	if ips, found := recall(n, n.ephemeral, instance); found {
		return ips, nil
	}
	var external []oxide.ExternalIP
	// A person may have given an older instance one since.
	if !ownership.HasNoEphemeralIPs(instance.Description) || inv.Instances.clock.Since(instance.Created) > joinTime {
		var err error
		if external, err = inv.Client.InstanceExternalIPList(ctx, instance.ID); err != nil {
			return nil, err
		}
	}
	var ips []netip.Addr
	for _, ip := range external {
		if ip.Kind == oxide.Ephemeral {
			ips = append(ips, ip.IP)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ephemeral[instance.ID] = readingOf(instance, ips)
	return ips, nil
}

func recall[T any](n *network, readings map[string]reading[T], instance oxide.Instance) (T, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r, found := readings[instance.ID]
	return r.value, found && r.holdsFor(instance)
}

func (n *network) rememberNICs(instance oxide.Instance, nics []oxide.NIC) {
	slices.SortFunc(nics, func(a, b oxide.NIC) int { return cmp.Compare(a.Name, b.Name) })
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nics[instance.ID] = readingOf(instance, nics)
	for _, nic := range nics {
		n.vpcs[nic.VPCID] = true
	}
}

// sweepNICs reads the NICs of many instances at once, when that pays. All NICs of an instance share a VPC.
func (inv *Inventory) sweepNICs(ctx context.Context) error {
	instances := inv.Instances.Cached(func(i oxide.Instance) bool { return i.State != oxide.Creating })
	byInstance := map[string][]oxide.NIC{}
	for _, vpc := range inv.network.planSweep(instances) {
		subnets, err := inv.Client.VPCSubnetList(ctx, vpc)
		if err != nil {
			return err
		}
		for _, subnet := range subnets {
			nics, err := inv.Client.VPCSubnetListNetworkInterfaces(ctx, subnet.ID)
			if err != nil {
				return err
			}
			for _, nic := range nics {
				byInstance[nic.InstanceID] = append(byInstance[nic.InstanceID], nic)
			}
		}
	}
	for _, instance := range instances {
		if nics, found := byInstance[instance.ID]; found {
			inv.network.rememberNICs(instance, nics)
		}
	}
	return nil
}

// planSweep forgets deleted instances, and returns the VPCs to sweep, if any.
func (n *network) planSweep(instances []oxide.Instance) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	existing := make(map[string]bool, len(instances))
	unread := 0
	for _, instance := range instances {
		existing[instance.ID] = true
		if _, read := n.nics[instance.ID]; !read && !n.swept[instance.ID] {
			unread++
		}
	}
	maps.DeleteFunc(n.nics, func(id string, _ reading[[]oxide.NIC]) bool { return !existing[id] })
	maps.DeleteFunc(n.ephemeral, func(id string, _ reading[[]netip.Addr]) bool { return !existing[id] })
	if unread < sweepThreshold || len(n.vpcs) == 0 {
		return nil
	}
	n.swept = existing
	return slices.Collect(maps.Keys(n.vpcs))
}
