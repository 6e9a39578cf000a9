package loadbalancer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// refusalRest is how long a node that refused an address is a last resort.
const refusalRest = 30 * time.Second

// pass decides for every Service, and starts the jobs that are due. It returns the time until the next pass.
func (r *Reconciler) pass(ctx context.Context) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	balancers := r.listBalancers()
	r.forgetGone(balancers)
	if !r.prepare(ctx, balancers) {
		return tick
	}
	hosts, pools := r.rack.current()
	ips := r.Inventory.FloatingIPs.Cached(func(oxide.FloatingIP) bool { return true })
	f := r.surveyFleet(hosts, ips)
	r.resolveAddresses(balancers, ips, pools, f)
	quiet := judgeSilence(f.members, r.Clock.Now(), r.suspectedAt)
	r.suspectedAt = quiet.suspectedAt
	r.place(balancers, f, quiet)
	r.planPlaceholders(balancers)
	r.measure(balancers, quiet.suspect)
	next := tick
	for _, b := range balancers {
		if b.active {
			next = min(next, r.dispatch(ctx, b, f))
		}
	}
	return next
}

// prepare starts to watch the cluster and the rack once a Service needs it, and reports whether there is a pass to make.
func (r *Reconciler) prepare(ctx context.Context, balancers []*balancer) bool {
	needed := slices.ContainsFunc(balancers, func(b *balancer) bool { return mayHaveAddresses(b.service) })
	if needed && !r.needsRack {
		r.watches.Start(ctx)
		r.wakePoll.raise()
	}
	if r.needsRack = needed; !needed {
		r.planPlaceholders(nil)
		r.measure(nil, false)
		r.rack.forgetHosts()
		return false
	}
	hosts, _ := r.rack.current()
	return hosts != nil && r.watches.HasSynced()
}

func (r *Reconciler) forgetGone(balancers []*balancer) {
	present := sets.New[types.UID]()
	for _, b := range balancers {
		present.Insert(b.service.UID)
	}
	maps.DeleteFunc(r.states, func(uid types.UID, s *state) bool { return !present.Has(uid) && s.working == nil })
}

func (r *Reconciler) place(balancers []*balancer, f *fleet, quiet silence) {
	placed := slices.Clone(balancers)
	// When an edit makes two Services clash, it is the edited one that has to go.
	slices.SortStableFunc(placed, func(a, b *balancer) int { return cmp.Compare(r.newPorts(a), r.newPorts(b)) })
	nodes := make([]placement.Node, len(f.members))
	for i, m := range f.members {
		nodes[i] = m.Node
	}
	demands := make([]placement.Demand, len(placed))
	for i, b := range placed {
		demands[i] = r.demandOf(b, quiet)
	}
	for i, decision := range placement.Place(nodes, demands, r.reservedPorts) {
		b := placed[i]
		b.decision, b.target = decision, f.byName[decision.Node]
		if decision.Blocked {
			if b.target = nil; decision.HolderServes {
				b.target = b.holder
			}
		}
		b.graceful = b.holder != nil && slices.Contains(b.listed, b.holder) && r.carriesTraffic(b, demands[i])
	}
}

// newPorts counts the ports that a Service has gained since it was last served.
func (r *Reconciler) newPorts(b *balancer) int {
	served := r.stateOf(b.service.UID).servedPorts
	return len(slices.DeleteFunc(slices.Clone(b.spec.Ports), func(port servicespec.Port) bool { return served == nil || slices.Contains(served, port) }))
}

func (r *Reconciler) demandOf(b *balancer, quiet silence) placement.Demand {
	s := r.stateOf(b.service.UID)
	demand := placement.Demand{
		Ports: b.spec.Ports, Addresses: len(b.holding.Serving), NodeSelector: b.spec.NodeSelector, Local: b.spec.Local,
		Namespace: b.service.Namespace, PodSelector: b.service.Spec.Selector,
		Refused: maps.Clone(s.refused), Pinned: !b.active || len(b.holding.Serving) == 0, Stuck: s.stuck, Patient: s.patient,
	}
	maps.DeleteFunc(demand.Refused, func(_ string, at time.Time) bool { return quiet.now.Sub(at) > refusalRest })
	if b.spec.Local {
		demand.Endpoints, _ = r.watches.Endpoints(b.service.Namespace, b.service.Name)
	}
	for _, m := range b.listed {
		demand.Occupied = append(demand.Occupied, m.Name)
	}
	if s.goal != "" {
		demand.Occupied = append(demand.Occupied, s.goal)
	}
	for _, held := range b.holding.Serving {
		demand.Families |= familyOf(held.IP)
		if b.holder != nil && held.InstanceID == b.holder.instanceID {
			demand.Attached++
		}
	}
	if b.holder != nil {
		demand.Holder = b.holder.Name
		demand.HolderSilent = quiet.isSilent(b.holder.heartbeat, b.spec.FailoverAfter)
		// A suspect control plane also misreports readiness and endpoints. The rack's word still counts.
		if quiet.suspect && isUp(b.holder.state) && b.holder.Outlook == placement.Lasting && slices.Contains(b.listed, b.holder) {
			demand.Pinned = true
		}
	}
	return demand
}

func (r *Reconciler) carriesTraffic(b *balancer, demand placement.Demand) bool {
	if b.holder.Health == placement.Unhealthy || demand.HolderSilent || b.decision.Cause.IsClash() {
		return false
	}
	if !demand.Local || demand.Endpoints.Has(b.holder.Name) {
		return true
	}
	_, draining := r.watches.Endpoints(b.service.Namespace, b.service.Name)
	return draining.Has(b.holder.Name)
}

func (r *Reconciler) measure(balancers []*balancer, suspect bool) {
	var serving, unserved, blocked float64
	for _, b := range balancers {
		if !b.active {
			continue
		}
		if meta.IsStatusConditionTrue(b.service.Status.Conditions, servicespec.ReadyCondition) {
			serving++
		} else {
			unserved++
		}
		blocked += oneIf(r.stateOf(b.service.UID).stuck)
	}
	r.metrics.serving.Set(serving)
	r.metrics.unserved.Set(unserved)
	r.metrics.blocked.Set(blocked)
	r.metrics.suspect.Set(oneIf(suspect))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
