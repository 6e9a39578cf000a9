// Package registration follows launched nodes until they join or fail to, and records in their NodeClass's status
// what that shows about their image.
//
// Karpenter deletes a claim that has not registered in 15 minutes (pkg/controllers/nodeclaim/lifecycle/liveness.go) and
// launches another from the same image, without end and without saying why. The only evidence is the serial console,
// which goes with the instance. So we read it just before the deletion, and back off from an image that keeps failing.
// A node that does join shows the image's kubelet version and real resources, which correct our prediction.
package registration

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// Config is what the controller works with.
type Config struct {
	Settings Settings
	Kube     client.Client
	// Secrets reads from the API server, and Namespace holds the Secrets that NodeClasses name.
	Secrets    client.Reader
	Namespace  string
	Rack       *oxide.Client
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
}

// Controller reconciles NodeClaims, and is also a hook for the cloud provider's Delete.
type Controller struct {
	Config
	metrics *metrics
}

// NewController returns a controller, which must also be registered with the manager.
func NewController(config Config) *Controller {
	if config.Settings.Timeout <= 0 {
		config.Settings.Timeout = coreTimeout
	}
	return &Controller{Config: config, metrics: newMetrics(config.Registerer)}
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.join").
		For(&karpv1.NodeClaim{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: progressed})).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(c.claimsOf), builder.WithPredicates(predicate.Funcs{UpdateFunc: revealed})).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(c.claimsOfPod), builder.WithPredicates(predicate.NewPredicateFuncs(isStatic))).
		Watches(&v1alpha1.OxideNodeClass{}, nodeclaimutils.NodeClassEventHandler(c.Kube), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

func progressed(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*karpv1.NodeClaim), e.ObjectNew.(*karpv1.NodeClaim)
	return isLaunched(before) != isLaunched(after) || hasJoined(before) != hasJoined(after)
}

func revealed(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return before.Spec.ProviderID != after.Spec.ProviderID || !equality.Semantic.DeepEqual(before.Status.Allocatable, after.Status.Allocatable)
}

func isStatic(pod client.Object) bool {
	_, mirrored := pod.GetAnnotations()[corev1.MirrorPodAnnotationKey]
	return mirrored
}

func (c *Controller) claimsOfPod(ctx context.Context, pod client.Object) []reconcile.Request {
	node := &corev1.Node{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: pod.(*corev1.Pod).Spec.NodeName}, node); err != nil {
		// A Node that is not cached yet brings its claim here itself.
		return nil
	}
	return c.claimsOf(ctx, node)
}

func (c *Controller) claimsOf(ctx context.Context, node client.Object) (requests []reconcile.Request) {
	// After an error, the claim's registration brings it here anyway.
	claims, _ := nodeutils.GetNodeClaims(ctx, c.Kube, node.(*corev1.Node))
	for _, claim := range claims {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)})
	}
	return requests
}

func isLaunched(claim *karpv1.NodeClaim) bool {
	return imageOf(claim) != "" && conditions.IsTrue(claim, karpv1.ConditionTypeLaunched)
}

func hasJoined(claim *karpv1.NodeClaim) bool {
	return conditions.IsTrue(claim, karpv1.ConditionTypeRegistered)
}

func imageOf(claim *karpv1.NodeClaim) string { return claim.Annotations[v1alpha1.AnnotationImageID] }

// sinceLaunch leaves out the wait for the disks of volumes, in which the instance does not run.
func (c *Controller) sinceLaunch(claim *karpv1.NodeClaim) time.Duration {
	if volumeset.AwaitsDisks(claim) {
		return 0
	}
	launched, _ := conditions.TrueSince(claim, karpv1.ConditionTypeLaunched)
	if attached := volumeset.AttachmentOf(claim).Time; attached.After(launched) {
		launched = attached
	}
	return c.Clock.Since(launched)
}

const conflictRetry = 50 * time.Millisecond

// Reconcile learns from a claim's Node, and deletes a claim that is overdue.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !isLaunched(claim) {
		return reconcile.Result{}, nil
	}
	var again time.Duration
	err := client.IgnoreNotFound(c.learn(ctx, claim))
	if err == nil && !hasJoined(claim) {
		again, err = c.awaitJoin(ctx, claim)
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: conflictRetry}, nil
	}
	return reconcile.Result{RequeueAfter: again}, client.IgnoreNotFound(err)
}

func (c *Controller) awaitJoin(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	if c.Settings.Timeout >= coreTimeout || !claim.DeletionTimestamp.IsZero() {
		return 0, nil
	}
	if left := c.Settings.Timeout - c.sinceLaunch(claim); left > 0 {
		return left, nil
	}
	// The precondition spares a claim that has joined since it was cached.
	return 0, c.Kube.Delete(ctx, claim, client.Preconditions{ResourceVersion: &claim.ResourceVersion})
}

// learn does not wait for the claim's registration. Karpenter plans with a Node's real size from the moment
// that it appears, and would by then have launched the same shape again.
func (c *Controller) learn(ctx context.Context, claim *karpv1.NodeClaim) error {
	node, err := nodeclaimutils.NodeForNodeClaim(ctx, c.Kube, claim)
	if err != nil {
		return nodeclaimutils.IgnoreDuplicateNodeError(nodeclaimutils.IgnoreNodeNotFoundError(err))
	}
	var pods corev1.PodList
	if err := c.Kube.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the pods of Node %s: %w", node.Name, err)
	}
	seen := instancetype.Observation{Claim: claim, Node: node}
	for i := range pods.Items {
		if isStatic(&pods.Items[i]) {
			seen.StaticPods = append(seen.StaticPods, &pods.Items[i])
		}
	}
	var lesson string
	err = c.updateRecord(ctx, claim, func(record *v1alpha1.ImageRecord, nodeClass *v1alpha1.OxideNodeClass) {
		known := instancetype.Describe(record)
		recordJoin(record, claim, node)
		if teaches(claim, record, nodeClass, c.Clock.Now()) {
			recordResources(record, nodeClass, seen)
		}
		if learned := instancetype.Describe(record); learned != known {
			lesson = learned
		}
	})
	if err == nil && lesson != "" {
		c.Recorder.Publish(events.Event{
			InvolvedObject: claim, Type: corev1.EventTypeNormal, Reason: "ResourcesLearned", DedupeValues: []string{string(claim.UID), lesson},
			Message: "The node differs from the plan. Nodes of its OxideNodeClass and image are now planned with " + lesson + ".",
		})
	}
	return err
}

// updateRecord writes only a change, because every write to a NodeClass makes Karpenter look at all its claims.
func (c *Controller) updateRecord(ctx context.Context, claim *karpv1.NodeClaim, change func(*v1alpha1.ImageRecord, *v1alpha1.OxideNodeClass)) error {
	stored := &v1alpha1.OxideNodeClass{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, stored); err != nil {
		return fmt.Errorf("reading the NodeClass: %w", err)
	}
	nodeClass := stored.DeepCopy()
	change(ensureRecord(&nodeClass.Status, imageOf(claim)), nodeClass)
	if equality.Semantic.DeepEqual(stored.Status.ImageRecords, nodeClass.Status.ImageRecords) {
		return nil
	}
	if err := c.Kube.Status().Patch(ctx, nodeClass, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("writing the status of NodeClass %s: %w", nodeClass.Name, err)
	}
	return nil
}
