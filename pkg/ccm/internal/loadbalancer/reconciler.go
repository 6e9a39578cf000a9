// Package loadbalancer keeps each LoadBalancer Service's floating IPs on a node that can serve them.
//
// One loop looks at all Services together, as they compete for nodes. It reads only caches. For each Service
// that has something to do it starts a job, one at a time, which alone writes that Service's addresses, rules and status.
package loadbalancer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/observe"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	// tick is how soon the passing of time is noticed, as when a kubelet stays silent.
	tick = 500 * time.Millisecond
	// passGap gathers a burst of events into one pass.
	passGap = 50 * time.Millisecond
)

// Config is what a Reconciler works with.
type Config struct {
	Settings
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	Services   coreinformers.ServiceInformer
	Nodes      coreinformers.NodeInformer
	Inventory  *inventory.Inventory
	Recorder   record.EventRecorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	// ClusterID goes in marks, and ClusterName in the names of addresses.
	ClusterID, ClusterName string
}

// Reconciler is the one writer of floating IPs, firewall rules and the status of Services.
type Reconciler struct {
	Config
	reservedPorts servicespec.PortRanges
	watches       *observe.Watches
	rack          *rackView
	firewall      *firewallrules.Firewall
	metrics       *metrics

	wakePass, wakePoll, wakePlaceholders signal
	jobs                                 sync.WaitGroup

	mu     sync.Mutex
	states map[types.UID]*state
	// suspectedAt is the last time that most kubelets were silent.
	suspectedAt time.Time
	// needsRack means that there are Services, so that the rack has to be watched.
	needsRack bool
	// groups are the placeholders wanted. They are unknown until planned is set.
	groups  []placeholder.Group
	planned bool
}

// New returns a Reconciler. The caller starts the informers of Services and Nodes.
func New(cfg Config) (*Reconciler, error) {
	reserved, err := cfg.reserved()
	if err != nil {
		return nil, err
	}
	r := &Reconciler{
		Config:        cfg,
		reservedPorts: reserved,
		rack:          newRackView(cfg.Inventory),
		firewall:      firewallrules.New(cfg.Inventory.Client, cfg.Clock, cfg.Registerer),
		metrics:       newMetrics(cfg.Registerer),
		wakePass:      newSignal(), wakePoll: newSignal(), wakePlaceholders: newSignal(),
		states: map[types.UID]*state{},
	}
	r.watches = observe.New(cfg.Kube, cfg.Dynamic, cfg.Clock, r.Wake)
	return r, errors.Join(observe.OnChange(cfg.Services.Informer(), r.Wake), observe.OnChange(cfg.Nodes.Informer(), r.Wake))
}

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), r.Services.Informer().HasSynced, r.Nodes.Informer().HasSynced) {
		return
	}
	var loops sync.WaitGroup
	loops.Go(func() { r.repeat(ctx, r.wakePass, r.pass) })
	loops.Go(func() { r.repeat(ctx, r.wakePoll, r.poll) })
	loops.Go(func() { r.repeat(ctx, nil, (&collector{Reconciler: r}).collect) })
	if r.Placeholders.Enabled {
		loops.Go(func() { r.repeat(ctx, r.wakePlaceholders, r.syncPlaceholders) })
	}
	loops.Wait()
	r.jobs.Wait()
}

// Wake asks for a pass.
func (r *Reconciler) Wake() { r.wakePass.raise() }

// repeat runs step again when it is woken, or after the time that step returned.
func (r *Reconciler) repeat(ctx context.Context, wake signal, step func(context.Context) time.Duration) {
	for ctx.Err() == nil {
		next := r.Clock.NewTimer(step(ctx))
		r.Clock.Sleep(passGap)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-next.C():
		}
		next.Stop()
	}
}

// signal wakes a loop. Signals that come while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
