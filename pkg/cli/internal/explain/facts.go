package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/dryrun"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// Facts are a cluster at one moment.
type Facts struct {
	cluster.Cluster
	Installed cluster.Installation
	Events    cluster.Events
	Now       time.Time
	// Kube is a snapshot, so that all reasons are about the same moment.
	Kube client.Client
	// AllNodePools includes those that name another provider's NodeClass, in the order in which Karpenter tries them.
	AllNodePools []*karpv1.NodePool
	// Inventory is nil unless the rack was read.
	Inventory *project.Inventory
	// ProxyStats is for the caller of Read to set.
	ProxyStats proxies.Stats
	Volumes    Volumes

	clock     clock.Clock
	published *providerstatus.Status
	// leader is nil if the provider elects none, or its Lease cannot be read.
	leader *coordinationv1.Lease
}

// Read reads a cluster. It needs no Oxide login.
func Read(ctx context.Context, live client.Client, installed cluster.Installation, clk clock.Clock) (f *Facts, err error) {
	f = &Facts{Installed: installed, Now: clk.Now(), Kube: dryrun.Snapshot(live), clock: clk}
	if f.Cluster, err = cluster.Read(ctx, listsFrom{live, f.Kube}); err != nil {
		return nil, err
	}
	if f.Events, err = cluster.ReadEvents(ctx, live); err != nil {
		return nil, err
	}
	if f.published, err = providerstatus.Read(ctx, live); err != nil {
		return nil, err
	}
	var pools karpv1.NodePoolList
	if err := f.Kube.List(ctx, &pools); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for i := range pools.Items {
		f.AllNodePools = append(f.AllNodePools, &pools.Items[i])
	}
	nodepoolutils.OrderByWeight(f.AllNodePools)
	f.Volumes = readVolumes(ctx, f)
	if lease := new(coordinationv1.Lease); live.Get(ctx, installed.ProviderLease(), lease) == nil {
		f.leader = lease
	}
	return f, nil
}

// listsFrom gets single objects from the cluster itself, where a snapshot would list every ConfigMap.
type listsFrom struct {
	client.Reader
	snapshot client.Reader
}

func (l listsFrom) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return l.snapshot.List(ctx, list, opts...)
}

// leaderSilence is far above a Lease's 15 seconds, since the user's clock is not the cluster's.
const leaderSilence = 3 * time.Minute

// ProviderDown reports whether the provider is known not to run.
func (f *Facts) ProviderDown() (Reason, bool) {
	const fix = "Run `kubectl oxide check`, and read the provider's log."
	var renewed time.Time
	if f.leader != nil && f.leader.Spec.RenewTime != nil {
		renewed = f.leader.Spec.RenewTime.Time
	}
	switch provider := f.Installed.Provider; {
	case provider != nil && provider.Deployment.Status.ReadyReplicas == 0:
		return because(ProviderNotRunning, "the provider is not running: Deployment %s has no ready pod", cluster.Name(provider.Deployment)).fix(fix), true
	case !renewed.IsZero() && f.Now.Sub(renewed) > leaderSilence:
		return because(ProviderNotRunning, "the provider is not running: its leader was last heard from %s ago", f.age(renewed)).fix(fix), true
	case provider == nil && f.leader == nil && f.published == nil && !slices.ContainsFunc(f.NodePools, func(p karpv1.NodePool) bool { return len(p.Status.Conditions) > 0 }):
		return because(ProviderNotRunning, "the provider is not installed").fix("Install the chart %s.", cluster.ProviderName), true
	}
	return Reason{}, false
}

func (f *Facts) age(since time.Time) string { return duration.HumanDuration(max(f.Now.Sub(since), 0)) }

// eventLife is a little longer than the controllers take to repeat an Event whose cause lasts.
const eventLife = 12 * time.Minute

// recentWarning returns an object's newest Warning with one of the reasons, or with any if none is given.
func (f *Facts) recentWarning(uid types.UID, reasons ...string) (Reason, bool) {
	for i := range f.Events {
		event := &f.Events[i]
		if event.InvolvedObject.UID == uid && event.Type == corev1.EventTypeWarning && f.Now.Sub(cluster.LastSeen(event)) < eventLife &&
			(len(reasons) == 0 || slices.Contains(reasons, event.Reason)) {
			return told(Cause(event.Reason), event.Message), true
		}
	}
	return Reason{}, false
}

func (f *Facts) beingRemoved(object client.Object) Reason {
	return Reason{Cause: Deleting, Message: strings.TrimSuffix("is being removed: "+f.Events.Warning(object.GetUID()), ": ")}
}

// The causes of a NodeClaim that is not yet a working node.
const (
	Launching      Cause = "Launching"
	LaunchFailed   Cause = "LaunchFailed"
	Joining        Cause = "Joining"
	NotJoining     Cause = "NotJoining"
	NotInitialized Cause = "NotInitialized"
)

// initializing is how long a node that has joined may take to become ready before that counts as a fault.
const initializing = 5 * time.Minute

// Claim says what a NodeClaim waits for, unless it is a working node.
func (f *Facts) Claim(claim *karpv1.NodeClaim) (Reason, bool) {
	conditions := claim.DeepCopy().StatusConditions()
	launched, registered, initialized := conditions.Get(karpv1.ConditionTypeLaunched), conditions.Get(karpv1.ConditionTypeRegistered), conditions.Get(karpv1.ConditionTypeInitialized)
	switch {
	case claim.DeletionTimestamp != nil:
		return f.beingRemoved(claim), true
	case !launched.IsTrue() && launched.Reason == "AwaitingReconciliation":
		return because(Launching, "%s", cmp.Or(f.Events.Warning(claim.UID), "is launching")), true
	case !launched.IsTrue():
		return because(LaunchFailed, "is not launched: %s", launched.Message), true
	case volumeset.AwaitsDisks(claim):
		return f.Volumes.handover(claim), true
	case !registered.IsTrue():
		return f.joining(claim, launched.LastTransitionTime.Time), true
	case initialized.IsTrue():
		return Reason{}, false
	case f.Now.Sub(registered.LastTransitionTime.Time) < initializing:
		return because(Joining, "has joined, but is not initialised: %s", initialized.Message), true
	}
	return because(NotInitialized, "has joined, but is not initialised: %s", initialized.Message).
		fix("See that the CCM and the CNI run, and remove from the NodePool's startupTaints any that nothing lifts."), true
}

// booting is how long a guest may take to join before it is no longer promised.
const booting = 10 * time.Minute

func (f *Facts) joining(claim *karpv1.NodeClaim, launched time.Time) Reason {
	const fix = "Read the instance's serial console. The provider replaces it by itself."
	// The instance was stopped while it waited for disks.
	if attached := volumeset.AttachmentOf(claim).Time; attached.After(launched) {
		launched = attached
	}
	if !launched.IsZero() && f.Now.Sub(launched) > booting {
		return because(NotJoining, "it has not joined in over %.0f minutes", booting.Minutes()).fix(fix)
	}
	if f.Inventory == nil {
		return because(Joining, "is launched, and has not joined yet")
	}
	instance, found := f.Inventory.InstanceOfNode("", claim.Status.ProviderID)
	switch {
	case !found:
		return because(NotJoining, "its instance is not in the project")
	case instance.State == oxide.Failed:
		return because(NotJoining, "its instance has failed").fix(fix)
	}
	return because(Joining, "its instance is %s, and has not joined yet", instance.State)
}

// round is one round of Karpenter's provisioning.
type round struct {
	*dryrun.Karpenter
	placements map[types.UID]dryrun.Placement
	// unlimited is the same round without the NodePools' limits. It is nil until it is needed.
	unlimited map[types.UID]dryrun.Placement
}

var errUnpublished = errors.New("the provider has not published its instance types, as it does within seconds unless it is older than this plugin")

func newRound(ctx context.Context, f *Facts) (r *round, err error) {
	if f.published == nil {
		return nil, errUnpublished
	}
	r, halted := &round{}, sets.New[types.UID]()
	for _, h := range f.Halts {
		if h.Active(f.Now) {
			halted.Insert(h.UID)
		}
	}
	if r.Karpenter, err = dryrun.New(ctx, f.Kube, f.published, halted, f.clock); err != nil {
		return nil, err
	}
	if r.placements, err = r.Schedule(ctx, dryrun.Without{}); err != nil {
		return nil, fmt.Errorf("scheduling: %w", err)
	}
	return r, nil
}

// fitsWithoutLimits reports whether a pending pod would be placed if no NodePool had limits.
func (r *round) fitsWithoutLimits(ctx context.Context, pod *corev1.Pod) bool {
	if r.unlimited == nil {
		r.unlimited, _ = r.Schedule(ctx, dryrun.Without{Limits: true}) // The same reads have just succeeded.
	}
	placement, tried := r.unlimited[pod.UID]
	return tried && placement.Err == nil
}
