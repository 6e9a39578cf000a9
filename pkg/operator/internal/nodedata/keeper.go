package nodedata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// AnnotationDisks says what becomes of a claim's data disks. Every automatic deletion of a node with data sets it
// first. So a claim that lacks it was deleted by a person, and its disks go with it.
const AnnotationDisks = v1alpha1.Group + "/data-disks"

// The values of AnnotationDisks.
const (
	// Keep is for a node that is removed because it is dead or damaged: nothing has copied its data elsewhere.
	Keep = "keep"
	// KeepIfDown is for a healthy node. Its drain lets the data move, unless the node dies meanwhile.
	KeepIfDown = "keep-if-down"
)

const pruneAge = time.Minute

// Keeper is the last line of defence: it records a node's data disks as kept before the node is terminated.
type Keeper struct {
	Inspector
	// Live reads from the API server itself.
	Live     client.Reader
	Writer   client.Writer
	Recorder events.Recorder
	Clock    clock.PassiveClock
	// Paused, if set, reports whether automatic deletions are paused.
	Paused func(context.Context) bool
}

// Decorate returns a provider whose Delete begins only once the disks to keep are on record.
func (k Keeper) Decorate(provider karpcloud.CloudProvider) karpcloud.CloudProvider {
	return keepingProvider{CloudProvider: provider, keeper: k}
}

type keepingProvider struct {
	karpcloud.CloudProvider
	keeper Keeper
}

func (p keepingProvider) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	wanted, err := p.keeper.wanted(ctx, claim)
	if wanted {
		err = p.keeper.KeepDisks(ctx, claim)
	}
	if err != nil {
		return fmt.Errorf("keeping the data disks of NodeClaim %s: %w", claim.Name, err)
	}
	return p.CloudProvider.Delete(ctx, claim)
}

// KeepDisks records a claim's data disks as kept. Of a claim that is gone, it needs only the name and the Node's name.
func (k Keeper) KeepDisks(ctx context.Context, claim *karpv1.NodeClaim) error {
	view, err := k.Look(ctx, *claim)
	if err != nil {
		return err
	}
	data, err := view.Data(ctx, claim)
	if err != nil || len(data.Disks) == 0 {
		return err
	}
	kept, names := keptdisks.Set{}, []string{}
	for _, disk := range data.Disks {
		names = append(names, disk.Name)
		kept[disk.ID] = keptdisks.Disk{
			Name: disk.Name, Node: claim.Status.NodeName, NodeClaim: claim.Name,
			NodePool: claim.Labels[karpv1.NodePoolLabelKey], Since: k.Clock.Now().UTC().Truncate(time.Second),
		}
	}
	if err := keptdisks.Add(ctx, k.Live, k.Writer, kept); err != nil {
		return err
	}
	k.Recorder.Publish(events.Event{
		InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: "DisksKept", DedupeValues: []string{string(claim.UID)},
		Message: fmt.Sprintf("The node is being removed, but these disks may hold data and are kept: %s. "+
			"They take quota until you delete them. kubectl oxide status lists them.", strings.Join(names, ", ")),
	})
	return nil
}

// wanted decides only until a Delete has succeeded. From then on the instance is down because we stopped it.
func (k Keeper) wanted(ctx context.Context, claim *karpv1.NodeClaim) (bool, error) {
	policy, automatic := claim.Annotations[AnnotationDisks]
	if !automatic || conditions.IsTrue(claim, karpv1.ConditionTypeInstanceTerminating) {
		return false, nil
	}
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if policy != KeepIfDown || err != nil {
		return true, nil //nolint:nilerr // What is in doubt is kept.
	}
	node := &corev1.Node{}
	if err := k.Kube.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, node); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading its Node: %w", err)
	}
	instance, err := k.Inventory.Instances.Read(ctx, id)
	if oxide.IgnoreGone(err) != nil {
		return false, fmt.Errorf("reading its instance: %w", err)
	}
	// An instance that the rack restarted during the drain lost its pods with no hand-over.
	restarted := claim.DeletionTimestamp != nil && instance.StateChanged.After(claim.DeletionTimestamp.Add(time.Second))
	if instance.State != oxide.Running || restarted || !conditions.IsReady(node) || k.Paused != nil && k.Paused(ctx) {
		return true, nil
	}
	return k.peersAreAway(ctx)
}

// peersAreAway reports whether any node with data is down or catching up. A healthy one may then hold the only good replica.
func (k Keeper) peersAreAway(ctx context.Context) (bool, error) {
	var claims karpv1.NodeClaimList
	if err := k.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("listing NodeClaims: %w", err)
	}
	return slices.ContainsFunc(claims.Items, func(claim karpv1.NodeClaim) bool {
		held, _ := hold.Of(&claim)
		return held.Reason == hold.DataNodeDown || held.Reason == hold.DataNodeReturned
	}), nil
}

// Kept returns the disks that no termination may delete.
func (k Keeper) Kept(ctx context.Context) (keptdisks.Set, error) { return keptdisks.Read(ctx, k.Live) }

// Prune forgets the kept disks that a person has deleted, and returns how many are left.
func (k Keeper) Prune(ctx context.Context) (left int, err error) {
	kept, err := k.Kept(ctx)
	errs := []error{err}
	for id := range kept {
		if _, err = k.Inventory.Disks.Get(ctx, id, pruneAge); oxide.IsGone(err) {
			err = keptdisks.Forget(ctx, k.Live, k.Writer, id)
		} else {
			left++
		}
		errs = append(errs, err)
	}
	return left, errors.Join(errs...)
}
