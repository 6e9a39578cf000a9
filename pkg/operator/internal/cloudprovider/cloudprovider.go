// Package cloudprovider is Karpenter's interface to the rack. It translates between NodeClaims and instances,
// and leaves the work to the packages instance, capacity and instancetype.
package cloudprovider

import (
	"context"
	"flag"
	"fmt"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// remembered bounds what is kept for each instance that is being removed or rebooted.
const remembered = 5000

// Settings are the provider's flags.
type Settings struct {
	instance.Settings
	QuotaReserve capacity.Percent
}

// DefaultSettings are those of the flags.
func DefaultSettings() Settings { return Settings{Settings: instance.DefaultSettings()} }

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	s.Settings.AddFlags(fs)
	fs.Var(&s.QuotaReserve, "quota-reserve", "The `percentage` of the silo's vCPU, memory and storage quota that launches leave free for others, such as 10%.")
}

// UserDataSource makes what an instance boots with.
type UserDataSource interface {
	UserData(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim, node bootstrap.Node) ([]byte, error)
}

// Config is what the provider needs.
type Config struct {
	Settings
	Kube       client.Client
	Inventory  *inventory.Inventory
	Catalogue  *instancetype.Catalogue
	UserData   UserDataSource
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	ClusterID  string
	// BeforeDelete, if set, sees each claim while its instance may still exist.
	BeforeDelete func(ctx context.Context, claim *karpv1.NodeClaim)
}

// CloudProvider implements Karpenter's interface. It starts no goroutine and never sleeps.
type CloudProvider struct {
	Config
	ledger     *capacity.Ledger
	refusals   *capacity.Memory
	launcher   *instance.Launcher
	terminator *instance.Terminator
	metrics    *metrics
	// handovers holds, by instance ID, when we first wanted to stop it, and reboots the last operation sent.
	handovers, reboots *lru.Cache
	history            *history

	mu     sync.Mutex
	census census
	// menus are by NodePool.
	menus map[types.UID]*menu
}

var _ karpcloud.CloudProvider = (*CloudProvider)(nil)

// New returns the provider.
func New(cfg Config) *CloudProvider {
	p := &CloudProvider{
		Config:    cfg,
		ledger:    capacity.NewLedger(cfg.Inventory.Client, cfg.Clock, cfg.QuotaReserve, cfg.Registerer),
		refusals:  capacity.NewMemory(cfg.Clock),
		metrics:   newMetrics(cfg.Registerer),
		handovers: lru.New(remembered),
		reboots:   lru.New(remembered),
		history:   newHistory(),
		menus:     map[types.UID]*menu{},
	}
	p.terminator = instance.NewTerminator(cfg.Inventory, func(claim types.UID) {
		p.ledger.Release(claim)
		p.refusals.Lift()
	})
	p.launcher = instance.NewLauncher(instance.Config{
		Settings: cfg.Settings.Settings, Inventory: cfg.Inventory, Ledger: p.ledger, Refusals: p.refusals,
		Terminator: p.terminator, Clock: cfg.Clock, Registerer: cfg.Registerer,
	})
	return p
}

// Ledger must be started, or polled, for instance types to follow the quota between launches.
func (p *CloudProvider) Ledger() *capacity.Ledger { return p.ledger }

// Terminator is the one that tells the provider of the capacity that it frees.
func (p *CloudProvider) Terminator() *instance.Terminator { return p.terminator }

// Name is the provider's name in Karpenter's metrics.
func (p *CloudProvider) Name() string { return "oxide" }

// GetSupportedNodeClasses returns OxideNodeClass.
func (p *CloudProvider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.OxideNodeClass{}}
}

// IsDrifted compares a claim with its NodeClass. It sends no request to the rack.
func (p *CloudProvider) IsDrifted(ctx context.Context, claim *karpv1.NodeClaim) (karpcloud.DriftReason, error) {
	nodeClass, err := p.nodeClass(ctx, claim.Spec.NodeClassRef)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return drift.Reason(nodeClass, claim), nil
}

func (p *CloudProvider) nodeClass(ctx context.Context, ref *karpv1.NodeClassReference) (*v1alpha1.OxideNodeClass, error) {
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := p.Kube.Get(ctx, client.ObjectKey{Name: ref.Name}, nodeClass); err != nil {
		return nil, fmt.Errorf("reading OxideNodeClass %s: %w", ref.Name, err)
	}
	return nodeClass, nil
}

func (p *CloudProvider) mark(claim *karpv1.NodeClaim) ownership.Mark {
	return ownership.Mark{Cluster: p.ClusterID, Kind: ownership.NodeClaim, Name: claim.Name, UID: claim.UID}
}

func (p *CloudProvider) warn(claim *karpv1.NodeClaim, reason, message string) {
	p.Recorder.Publish(events.Event{
		InvolvedObject: claim,
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
		DedupeValues:   []string{string(claim.UID)},
	})
}
