// Package loadbalancer keeps the addresses of LoadBalancer Services on nodes that can serve them.
//
// The library's service controller (k8s.io/cloud-provider/controllers/service) takes one Service at a time, ignores
// readiness and endpoints, and patches the status with no resource version, which could undo a newer failover. But here
// Services compete for nodes, and the status is the data path. So the library only asks and waits (requests.go), and
// the work is split in two:
//
//   - reconcileAll plans for every Frontend together (package plan). It reads only caches, so it never waits.
//   - A syncer carries out the plan of one Frontend. Each Frontend has one at a time (queue.go), which alone writes its
//     addresses, firewall rules and status. A call that hangs holds up no other Frontend.
package loadbalancer

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/firewall"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/addresses"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/companion"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// tick is how soon the passing of time is noticed, as when a kubelet stays silent.
const tick = 500 * time.Millisecond

// Config is what a Reconciler works with.
type Config struct {
	Settings
	Cluster    plan.Cluster
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	Services   coreinformers.ServiceInformer
	Nodes      coreinformers.NodeInformer
	Inventory  *inventory.Inventory
	Recorder   record.EventRecorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
}

// Reconciler is the one writer of addresses, firewall rules and the status of Services.
type Reconciler struct {
	Config
	reserved  servicespec.PortRanges
	tracker   *nodes.Tracker
	addresses ipam.Client
	// firewall is for advice alone under --firewall-mode=None.
	firewall     *firewall.Firewall
	poller       *poller
	placeholders *placeholder.Controller
	annotator    *nodes.Annotator
	router       *proxy.Router
	proxies      *proxy.Writer
	collector    *garbagecollection.Collector
	loans        *garbagecollection.Loans
	clones       *clone.Detector
	metrics      *metrics
	syncs        sync.WaitGroup

	wake, wakePlaceholders, wakeLoans, wakeAnnotator, wakeProxies signal

	// mu is held while planning, so that no sync ends unseen between reading the caches and starting the next.
	// It is never held across a request.
	mu       sync.Mutex
	queue    queue
	services serviceCache
	waiters  waiters
	silence  nodes.Silence
	// doubts are the last plan's signs of a clone.
	doubts []string

	failoverHalt, collectionHalt haltReporter
}

// New returns a Reconciler. The caller starts the informers of Services and Nodes.
func New(cfg Config) (*Reconciler, error) {
	r := &Reconciler{
		Config: cfg, wake: newSignal(), wakePlaceholders: newSignal(), wakeLoans: newSignal(), wakeAnnotator: newSignal(),
		wakeProxies: newSignal(), metrics: newMetrics(cfg.Registerer),
		queue: queue{}, waiters: waiters{}, services: serviceCache{cfg.Services.Lister(), map[types.UID]writtenService{}},
		addresses:    addresses.New(cfg.Inventory),
		firewall:     firewall.New(cfg.Inventory.Client, cfg.Clock, cfg.Registerer),
		annotator:    &nodes.Annotator{Kube: cfg.Kube, Lister: cfg.Nodes.Lister()},
		placeholders: &placeholder.Controller{Kube: cfg.Kube, Settings: cfg.Placeholders},
	}
	r.tracker = nodes.NewTracker(nodes.NewWatches(cfg.Kube, cfg.Dynamic, cfg.Clock, r.wake.raise), cfg.Nodes.Lister(), cfg.Inventory, cfg.Cluster.ID)
	r.poller = &poller{inventory: cfg.Inventory, addresses: r.addresses, tracker: r.tracker, clock: cfg.Clock, wake: newSignal(), learned: r.wake}
	r.proxies = &proxy.Writer{Settings: cfg.Proxies, Kube: cfg.Kube, Clock: cfg.Clock, Reported: r.wake.raise}
	r.router = proxy.NewRouter(r.proxies, cfg.Services.Lister(), cfg.Nodes.Lister(), r.tracker.Endpoints, r.wake.raise)
	r.clones = newCloneDetector(r)
	r.collector = &garbagecollection.Collector{
		ClusterID: r.Cluster.ID, GracePeriod: r.GCGracePeriod, ReportOnly: r.GCReportOnly, Clock: r.Clock,
		Kube: r.Kube, Services: r.Services.Lister(), Addresses: r.addresses, IsShown: r.isShown, Clones: r.clones,
		IsNode:    func(id string) bool { return r.tracker.Snapshot(nil, r.Clock.Now()).ByInstance[id] != nil },
		Collected: r.metrics.collected, Orphans: r.metrics.orphans, Halted: r.metrics.collectionHalted,
	}
	r.loans = &garbagecollection.Loans{Collector: r.collector, Nodes: r.Nodes.Lister()}
	if r.FirewallMode != servicespec.FirewallNone {
		r.collector.Firewall = r.firewall
	}
	var err error
	r.reserved, err = cfg.reservedPorts()
	return r, errors.Join(err, nodes.OnChange(cfg.Services.Informer(), r.wake.raise), nodes.OnChange(cfg.Nodes.Informer(), r.wake.raise))
}

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), r.Services.Informer().HasSynced, r.Nodes.Informer().HasSynced) {
		return
	}
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, r.Clock, r.wake, r.reconcileAll) })
	loops.Go(func() { repeat(ctx, r.Clock, r.poller.wake, r.poller.poll) })
	loops.Go(func() { repeat(ctx, r.Clock, nil, r.collector.Collect) })
	loops.Go(func() { repeat(ctx, r.Clock, r.wakeLoans, r.loans.Sync) })
	loops.Go(func() { repeat(ctx, r.Clock, r.wakeAnnotator, r.annotator.Sync) })
	loops.Go(func() { repeat(ctx, r.Clock, r.wakeProxies, r.proxies.Sync) })
	loops.Go(func() { repeat(ctx, r.Clock, nil, finalizers{r.Kube, r.Services.Lister()}.restore) })
	loops.Go(func() { _ = r.clones.Start(ctx) })
	if r.Placeholders.Enabled {
		loops.Go(func() { repeat(ctx, r.Clock, r.wakePlaceholders, r.placeholders.Sync) })
	}
	loops.Wait()
	r.syncs.Wait()
}

// reconcileAll plans for every Frontend, and starts the syncs that are due. It returns the time until it should run again.
func (r *Reconciler) reconcileAll(ctx context.Context) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	services := r.services.list(r.Clock.Now())
	// A cluster with no load balancer pays for no watch and no poll.
	needed := slices.ContainsFunc(services, plan.MayHaveAddresses)
	var frontends []*plan.Frontend
	var proxies []*proxy.Proxy
	r.doubts = nil
	if r.poller.setNeeded(needed); needed {
		if r.tracker.Start(ctx); !r.router.Start(ctx, services) || !r.tracker.HasHosts() || !r.tracker.HasSynced() || !r.clones.HasSynced() {
			return tick
		}
		frontends, proxies = r.plan(services)
	}
	if r.proxies.Want(proxies) {
		r.wakeProxies.raise()
	}
	busy, active := r.queue.keepOnly(frontends), activeOf(frontends)
	r.metrics.measure(active, needed && r.silence.Suspect)
	r.reportBreakers(needed && r.silence.Suspect)
	r.waiters.answer(active, r.queue)
	if r.loans.Want(loansOf(frontends)) {
		r.wakeLoans.raise()
	}
	if r.annotator.Want(plan.ServedBy(active)) {
		r.wakeAnnotator.raise()
	}
	if needy, slots := plan.NeedNodes(active); r.placeholders.Want(placeholder.Groups(needy, r.reserved, slots, plan.NeedSelected(active)...)) {
		r.wakePlaceholders.raise()
	}
	next := tick
	for _, f := range active {
		if !slices.ContainsFunc(f.Members, func(m *plan.Member) bool { return busy.Has(m.Service.UID) }) {
			next = min(next, r.dispatch(ctx, f))
		}
	}
	return next
}

// plan goes through the steps of package plan. The caller holds the mutex.
func (r *Reconciler) plan(services []*corev1.Service) ([]*plan.Frontend, []*proxy.Proxy) {
	frontends, addresses := r.frontends(services)
	snapshot, active := r.assign(frontends, addresses), activeOf(frontends)
	proxies := r.router.Route(frontends)
	r.silence = r.silence.Next(snapshot.Nodes, r.Clock.Now())
	plan.Place(frontends, snapshot, r.silence, r.reserved, r.Clock.Now())
	plan.Close(active)
	plan.Withhold(active, r.clones.Detected(), clone.Verdict, r.Clock.Now())
	r.doubts = cloneDoubts(active, snapshot, r.Clock.Now())
	return frontends, proxies
}

func activeOf(frontends []*plan.Frontend) []*plan.Frontend {
	return slices.DeleteFunc(slices.Clone(frontends), func(f *plan.Frontend) bool { return !f.Active })
}

func loansOf(frontends []*plan.Frontend) map[string]garbagecollection.Loan {
	loans := map[string]garbagecollection.Loan{}
	for _, f := range frontends {
		for _, address := range f.Assignment.All() {
			if node := f.Nodes.ByInstance[address.InstanceID]; address.Borrowed && node != nil {
				loans[address.ID] = garbagecollection.Loan{Service: f.Owner.Name, Node: node.Name}
			}
		}
	}
	return loans
}

func (r *Reconciler) isShown(ip netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.services.list(r.Clock.Now()), func(service *corev1.Service) bool { return slices.Contains(plan.Shown(service), ip) })
}

// frontends returns the Frontends of Services, and the addresses that they were made from. The caller holds the mutex.
func (r *Reconciler) frontends(services []*corev1.Service) ([]*plan.Frontend, []ipam.Address) {
	addresses, cluster := r.addresses.Cached(), r.Cluster
	cluster.Companions, cluster.ProxyNamespaces = r.PrivateAddress == Companion, r.Proxies.Namespaces
	cluster.OnlyCompanions = cluster.Companions && runsCilium(r.Nodes.Lister())
	return plan.Group(cluster, membersOf(services, r.tracker.Endpoints), addresses, r.queue.stateOf), addresses
}

// runsCilium goes by the condition that Cilium gives its Nodes. Its replacement for kube-proxy would
// cut a holder off the network for a private IP in the status of a Service with no class.
func runsCilium(lister corelisters.NodeLister) bool {
	// A lister fails only on a selector.
	all, _ := lister.List(labels.Everything())
	return slices.ContainsFunc(all, func(node *corev1.Node) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == "CiliumIsUp" })
	})
}

// assign gives Frontends their addresses and holders, from the caches.
func (r *Reconciler) assign(frontends []*plan.Frontend, addresses []ipam.Address) *nodes.Snapshot {
	external := map[netip.Addr]string{}
	for _, address := range addresses {
		external[address.IP] = address.InstanceID
	}
	snapshot := r.tracker.Snapshot(external, r.Clock.Now())
	policy := ipam.Policy{Borrowable: r.Borrowable, InternalPools: r.InternalPools, DefaultType: r.DefaultAddressType, Pools: r.addresses.Pools()}
	plan.Assign(frontends, addresses, policy, snapshot)
	return snapshot
}

// dispatch starts a sync if one is due, and returns how long until it should be asked again. The caller holds the mutex.
func (r *Reconciler) dispatch(ctx context.Context, f *plan.Frontend) time.Duration {
	e, summary := r.queue.entry(f.Key()), f.Summary()
	if e.done != nil {
		return tick
	}
	if wait := e.dueAt(summary).Sub(r.Clock.Now()); wait > 0 {
		return wait
	}
	if e.done = make(chan struct{}); f.Target != nil && !f.Decision.PortBusy {
		e.state.Assumed = f.Target.Name
	}
	for _, m := range f.Members {
		e.members = append(e.members, m.Service.UID)
	}
	s := r.newSyncer(f, e)
	r.syncs.Go(func() {
		result := s.sync(ctx)
		// Siblings write to one Service, so a conflict is routine.
		if result.retry && ctx.Err() == nil && !apierrors.IsConflict(result.err) {
			klog.FromContext(ctx).Error(result.err, "Reconciling a load balancer", "service", f.Owner.Name)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.services.note(s.publisher.written, r.Clock.Now())
		e.finish(f.State, summary, result, r.Clock.Now())
		r.wake.raise()
	})
	return tick
}

func (r *Reconciler) newSyncer(f *plan.Frontend, e *entry) *syncer {
	events := events{f.Members, r.Recorder, r.Clock, e.warned}
	detacher := detacher{f, r.addresses, r.Inventory, r.Kube, r.clones, events, r.StopFailedHolders}
	return &syncer{
		f: f, clock: r.Clock, addresses: r.addresses, metrics: r.metrics, events: events, detacher: detacher,
		allocator: allocator{f, r.addresses, detacher},
		rules:     rules{f, r.firewall, events, r.FirewallMode, r.reserved},
		publisher: &publisher{f: f, kube: r.Kube, companions: companion.Client{Kube: r.Kube}, events: events},
	}
}
