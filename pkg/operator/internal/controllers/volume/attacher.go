package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

const (
	// longestWait leaves half of Karpenter's 15 minutes for the boot. After it the NodeClaim makes way for a new one.
	longestWait = 7 * time.Minute
	// waitingAge is how late a disk is seen to come free, if something other than this process has freed it.
	waitingAge = 10 * time.Second
)

// Attacher reconciles the NodeClaims that await disks. It has one worker, so that each sees the last one's removal.
type Attacher struct {
	*Config
	metrics *metrics
}

// Register adds the controller to the manager.
func (a *Attacher) Register(_ context.Context, m manager.Manager) error {
	awaiting := predicate.NewPredicateFuncs(func(claim client.Object) bool { return volumeset.AwaitsDisks(claim.(*karpv1.NodeClaim)) })
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.volume.attacher").
		For(&karpv1.NodeClaim{}, builder.WithPredicates(awaiting)).
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, retryAfter)}).
		Complete(reconcile.AsReconciler(m.GetClient(), a))
}

// Reconcile takes one step on a claim.
func (a *Attacher) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	// Karpenter writes the annotation before the provider ID.
	if !volumeset.AwaitsDisks(claim) || claim.Status.ProviderID == "" || !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	if a.Clock.Since(claim.CreationTimestamp.Time) >= longestWait {
		return reconcile.Result{}, a.giveUp(ctx, claim, refuse("they have not come free in "+longestWait.String()+", so a new NodeClaim will wait for them"))
	}
	waiting, err := a.step(ctx, claim)
	if refusal, refused := errors.AsType[*capacity.Refusal](err); refused {
		return reconcile.Result{}, a.giveUp(ctx, claim, refusal)
	} else if ignoreStale(err) != nil {
		return reconcile.Result{}, err
	}
	if waiting != "" {
		a.publish(claim, corev1.EventTypeNormal, "AwaitsDisks", "The instance stays stopped until it has its volumes' disks: "+waiting+".")
	}
	return reconcile.Result{RequeueAfter: interval}, nil
}

func refuse(why string) *capacity.Refusal { return capacity.Refuse(capacity.Volumes, why) }

// step returns what the claim waits for, if anything.
func (a *Attacher) step(ctx context.Context, claim *karpv1.NodeClaim) (waiting string, err error) {
	state, next, err := a.decide(ctx, a.Kube, claim)
	// The cache may not show yet that a pod has been bound there, or that another node is being removed.
	if next.Remove != nil {
		state, next, err = a.decide(ctx, a.Live, claim)
	}
	switch {
	case err != nil:
		return "", err
	case next.Refusal != "":
		return "", refuse(next.Refusal)
	case next.Remove != nil:
		return a.remove(ctx, next.Remove, "so that NodeClaim "+claim.Name+" can have its volumes")
	case next.Waiting != "":
		return next.Waiting, nil
	}
	return a.attach(ctx, state, claim, next.Attach)
}

func (a *Attacher) decide(ctx context.Context, kube client.Reader, claim *karpv1.NodeClaim) (*volumeset.State, volumeset.Handover, error) {
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := a.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, nodeClass); err != nil {
		return nil, volumeset.Handover{}, fmt.Errorf("reading the NodeClass: %w", err)
	}
	state, err := volumeset.Read(ctx, kube)
	if err != nil {
		return nil, volumeset.Handover{}, err
	}
	return state, volumeset.NextHandover(state, claim, nodeClass, a.Clock), nil
}

// attach gives the instance no disk until all are free, and then lets the start controller go on.
func (a *Attacher) attach(ctx context.Context, state *volumeset.State, claim *karpv1.NodeClaim, volumes []*corev1.PersistentVolume) (waiting string, err error) {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return "", err
	}
	for _, volume := range volumes {
		if disk, err := a.Inventory.Disks.Get(ctx, volumeset.DiskOf(volume), waitingAge); oxide.IgnoreGone(err) != nil {
			return "", fmt.Errorf("reading the disk of PersistentVolume %s: %w", volume.Name, err)
		} else if holder := disk.Status.InstanceID; holder != "" && holder != id {
			return "disk " + disk.Name + " is still attached to the instance " + holder, nil
		}
	}
	instance, err := a.Inventory.Instances.Read(ctx, id)
	switch owner := (ownership.Mark{Cluster: a.ClusterID, Kind: ownership.NodeClaim, UID: claim.UID}); {
	case oxide.IgnoreGone(err) != nil:
		return "", fmt.Errorf("reading the instance: %w", err)
	case !owner.Owns(instance.Description):
		return "", refuse("its instance is gone, or is not its own")
	case instance.State == oxide.Creating:
		return "the rack is still creating the instance", nil
	case instance.State != oxide.Stopped:
		return "", refuse("something has started its instance without them")
	}
	attachment := volumeset.Attachment{Time: a.Clock.Now().UTC().Truncate(time.Second)}
	for _, volume := range volumes {
		if err := a.attachOne(ctx, state, volume, instance); err != nil {
			return "", err
		}
		attachment.Disks = append(attachment.Disks, volumeset.DiskOf(volume))
	}
	if _, err = patch(ctx, a.Kube, claim, func(c *karpv1.NodeClaim) {
		volumeset.RecordAttachment(c, attachment)
		// The wait is not held against the start.
		c.Annotations[launchtemplate.AnnotationAwaitsStart] = attachment.Time.Format(time.RFC3339)
	}); err == nil {
		a.metrics.attachWait.Observe(a.Clock.Since(claim.CreationTimestamp.Time).Seconds())
	}
	return "", err
}

// attachOne checks the disk itself, because the Reclaimer may not have seen a new volume yet.
func (a *Attacher) attachOne(ctx context.Context, state *volumeset.State, volume *corev1.PersistentVolume, instance oxide.Instance) error {
	_, problem, err := a.inspect(ctx, state, volume, a.Inventory.Disks.Read)
	if err != nil {
		return err
	} else if problem.Exists() {
		return refuse(problem.Message)
	}
	if _, err := a.Inventory.AttachDisk(ctx, volumeset.DiskOf(volume), instance.ID); err != nil {
		return fmt.Errorf("attaching the disk of PersistentVolume %s: %w", volume.Name, err)
	}
	return nil
}

// giveUp leaves the instance to the claim's finalizer. Deleting it frees any disks that it has.
func (a *Attacher) giveUp(ctx context.Context, claim *karpv1.NodeClaim, refusal *capacity.Refusal) error {
	a.publish(claim, corev1.EventTypeWarning, refusal.Reason(), refusal.Error())
	if err := a.Kube.Delete(ctx, claim.DeepCopy(), client.Preconditions{UID: &claim.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the refused claim: %w", err)
	}
	return nil
}
