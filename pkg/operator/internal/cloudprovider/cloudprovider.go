// Package cloudprovider is Karpenter's interface to the rack, and nothing else.
//
// It translates between NodeClaims and instances, and leaves the work to the packages offering, launchtemplate and
// instance. What it adds is the contract of Karpenter's errors (pkg/cloudprovider/types.go), each of which makes the
// core delete something:
//
//   - "Not found" from Get or Delete, or a gap in List, removes a Node or its claim without a drain. So only a read
//     by ID may say it, and Delete says it only once the disks are gone too.
//   - "Insufficient capacity" or "NodeClass not ready" from Create drops the claim with no call to Delete. So Create
//     removes what it has made before it says either.
package cloudprovider

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

const (
	// snapshotAge can only make an instance seem to exist for longer: what the snapshot lacks is read by ID.
	snapshotAge = 15 * time.Second
	// rememberedReboots is for how many instances the last reboot is kept.
	rememberedReboots = 5000
)

// UserDataSource makes what an instance boots with.
type UserDataSource interface {
	UserData(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim, node bootstrap.Node) ([]byte, error)
}

// Config is what the provider needs.
type Config struct {
	instance.Settings
	Kube       client.Client
	Inventory  *inventory.Inventory
	Catalogue  *instancetype.Catalogue
	UserData   UserDataSource
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	ClusterID  string
	// Overlays is nil while the gate NodeOverlay is off.
	Overlays offering.Overlays
	// BeforeDelete, if set, sees each claim while its instance may still exist.
	BeforeDelete func(ctx context.Context, claim *karpv1.NodeClaim)
}

// CloudProvider implements Karpenter's interface. It starts no goroutine and never sleeps.
type CloudProvider struct {
	Config
	// Quota must be started, or polled, for instance types to follow the quota between launches.
	Quota *capacity.QuotaTracker
	// Offerings, Launcher and Terminator are shared with the controllers, so that all see the same capacity.
	Offerings  *offering.Provider
	Launcher   *instance.Launcher
	Terminator *instance.Terminator

	metrics *metrics
	// reboots holds, by instance ID, the last operation sent.
	reboots *lru.Cache
	// queueCounted is set once the quota counts the starts that an earlier process queued.
	queueCounted atomic.Bool
}

var _ karpcloud.CloudProvider = (*CloudProvider)(nil)

// New returns the provider.
func New(cfg Config) *CloudProvider {
	quota := capacity.NewQuotaTracker(cfg.Inventory.Client, cfg.Clock, cfg.QuotaReserve, cfg.Registerer)
	unavailable := capacity.NewUnavailableOfferings(cfg.Clock)
	var launcher *instance.Launcher
	terminator := instance.NewTerminator(cfg.Inventory, cfg.Clock, func(claim types.UID) { launcher.Freed(claim) })
	launcher = instance.NewLauncher(instance.Config{
		Settings: cfg.Settings, Inventory: cfg.Inventory, Quota: quota, Unavailable: unavailable,
		Terminator: terminator, Clock: cfg.Clock, Registerer: cfg.Registerer,
	})
	return &CloudProvider{
		Config: cfg, Quota: quota, Launcher: launcher, Terminator: terminator, metrics: newMetrics(cfg.Registerer), reboots: lru.New(rememberedReboots),
		Offerings: offering.NewProvider(offering.Config{
			Kube: cfg.Kube, Rack: cfg.Inventory.Client, Catalogue: cfg.Catalogue, Quota: quota, Unavailable: unavailable, Clock: cfg.Clock,
			Overlays: cfg.Overlays,
		}),
	}
}

// Name is the provider's name in Karpenter's metrics.
func (p *CloudProvider) Name() string { return "oxide" }

// GetSupportedNodeClasses returns OxideNodeClass.
func (p *CloudProvider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.OxideNodeClass{}}
}

// GetInstanceTypes lists every shape, available or not.
func (p *CloudProvider) GetInstanceTypes(ctx context.Context, nodePool *karpv1.NodePool) ([]*karpcloud.InstanceType, error) {
	nodeClass, err := p.nodeClass(ctx, nodePool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return nil, err
	}
	return p.Offerings.InstanceTypes(ctx, nodePool, nodeClass)
}

// Get reports an instance in any state and with any mark, because Karpenter removes the Node of one that is not found.
func (p *CloudProvider) Get(ctx context.Context, providerID string) (*karpv1.NodeClaim, error) {
	id, err := ownership.InstanceID(providerID)
	if err != nil {
		return nil, karpcloud.NewNodeClaimNotFoundError(err)
	}
	found, err := p.Inventory.Instances.Get(ctx, id, snapshotAge)
	if oxide.IsGone(err) {
		return nil, karpcloud.NewNodeClaimNotFoundError(err)
	}
	if err != nil {
		return nil, fmt.Errorf("reading instance %s: %w", id, err)
	}
	return claimOf(found), nil
}

// List returns our instances and any other that a claim names, because Karpenter removes the claims of those it lacks.
func (p *CloudProvider) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	var claims karpv1.NodeClaimList
	if err := p.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	ours, err := p.Inventory.Instances.Select(ctx, snapshotAge, func(i oxide.Instance) bool {
		_, marked := ownership.Ours(i.Description, p.ClusterID, ownership.NodeClaim)
		return marked
	})
	if err != nil {
		return nil, fmt.Errorf("listing instances: %w", err)
	}
	var listed []*karpv1.NodeClaim
	providerIDs := sets.New[string]()
	for _, found := range ours {
		listed = append(listed, claimOf(found))
		providerIDs.Insert(ownership.ProviderID(found.ID))
	}
	for i := range claims.Items {
		if providerID := claims.Items[i].Status.ProviderID; !providerIDs.Has(providerID) {
			found, err := p.Get(ctx, providerID)
			if err == nil {
				listed = append(listed, found)
			} else if !karpcloud.IsNodeClaimNotFoundError(err) {
				return nil, err
			}
		}
	}
	return listed, nil
}

func claimOf(found oxide.Instance) *karpv1.NodeClaim {
	mark, _ := ownership.ParseMark(found.Description)
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name:              mark.Name,
			Labels:            launchtemplate.SizeOf(found).Shape().Labels(),
			CreationTimestamp: metav1.NewTime(found.Created),
		},
		Status: karpv1.NodeClaimStatus{ProviderID: ownership.ProviderID(found.ID), ImageID: launchtemplate.OriginOf(found).ImageID},
	}
}

// Delete takes the next steps of a removal without waiting. Not-found means that the instance and its disks are gone.
func (p *CloudProvider) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	if p.BeforeDelete != nil {
		p.BeforeDelete(ctx, claim)
	}
	p.Offerings.RecordRemoval(ctx, claim)
	// With no usable provider ID, the instance is looked for by its name.
	id, _ := ownership.InstanceID(claim.Status.ProviderID)
	if known, _ := p.Inventory.Instances.Peek(id); !known.State.IsDown() && volumeset.IsUnmounting(claim, p.Clock.Now()) {
		return nil
	}
	done, err := p.Terminator.TerminateAfterHandover(ctx, p.ownerOf(claim, id), id)
	switch {
	case done:
		return karpcloud.NewNodeClaimNotFoundError(fmt.Errorf("the instance and disks of NodeClaim %s are gone", claim.Name))
	case oxide.IsSledUnreachable(err):
		p.metrics.blocked.WithLabelValues(causeSledUnreachable).Inc()
		p.warn(claim, "SledUnreachable", "Instance "+id+" cannot be stopped because its sled does not answer. "+
			"The provider keeps trying; ask the rack's operator to restore or expunge the sled.")
	case errors.Is(err, instance.ErrNotOurs):
		p.metrics.blocked.WithLabelValues(causeOtherOwner).Inc()
		p.warn(claim, "InstanceNotOurs", err.Error())
	}
	return err
}

// ownerOf lets a claim that was restored from a backup, and so has a new UID, remove the instance that it names.
func (p *CloudProvider) ownerOf(claim *karpv1.NodeClaim, instanceID string) ownership.Mark {
	known, _ := p.Inventory.Instances.Peek(instanceID)
	if mark, ours := ownership.Ours(known.Description, p.ClusterID, ownership.NodeClaim); ours && mark.Name == claim.Name {
		return mark
	}
	return p.mark(claim)
}

// IsDrifted compares a claim with its NodeClass and its volume set. It sends no request to the rack.
func (p *CloudProvider) IsDrifted(ctx context.Context, claim *karpv1.NodeClaim) (karpcloud.DriftReason, error) {
	nodeClass, err := p.nodeClass(ctx, claim.Spec.NodeClassRef)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	if reason := drift.Reason(nodeClass, claim); reason != "" || !drift.CanReplace(nodeClass) {
		return reason, nil
	}
	volumes, err := volumeset.VolumesOf(ctx, p.Kube, claim)
	if err != nil || !volumeset.IsDrifted(claim, volumes) {
		return "", err
	}
	return drift.Volumes, nil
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
