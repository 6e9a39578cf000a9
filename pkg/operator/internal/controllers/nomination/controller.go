package nomination

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

const (
	// maxTaintAge ends the wait for a node that does not become ready, in case the taint is why.
	maxTaintAge = 2 * time.Minute
	// A node is looked at every bindingInterval while its pods can be bound. Before that, its own changes wake us too.
	bindingInterval  = 250 * time.Millisecond
	startingInterval = 5 * time.Second
	// nodesAtOnce times podsAtOnce patches of pods can be under way.
	nodesAtOnce, podsAtOnce = 10, 4
)

// Controller lets the nominated pods onto a tainted node, and then lifts the taint.
type Controller struct {
	nominator *Nominator
	// nodes holds the *progress of each Node, by its UID. A restart begins the wait again.
	nodes *cache.Expiring
}

type progress struct {
	// readySince is when the nominated pods could first be bound.
	readySince time.Time
	// admitted are the pods that have been patched, which the cache may not show yet.
	admitted sets.Set[types.UID]
}

// NewController returns the controller.
func NewController(nominator *Nominator) *Controller {
	return &Controller{nominator: nominator, nodes: cache.NewExpiring()}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	isTainted := predicate.NewPredicateFuncs(func(node client.Object) bool {
		return slices.ContainsFunc(node.(*corev1.Node).Spec.Taints, nominated.IsTaint)
	})
	return builder.ControllerManagedBy(m).Named("oxide.nomination").For(&corev1.Node{}, builder.WithPredicates(isTainted)).
		WithOptions(controller.Options{MaxConcurrentReconciles: nodesAtOnce}).Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile takes one Node a step further.
func (c *Controller) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	at := slices.IndexFunc(node.Spec.Taints, nominated.IsTaint)
	if at < 0 {
		return reconcile.Result{}, nil
	}
	n, taint, opened := c.nominator, node.Spec.Taints[at], node.DeepCopy()
	opened.Spec.Taints = slices.DeleteFunc(opened.Spec.Taints, nominated.IsTaint)
	_, contest, err := n.contestFor(ctx, node, bindingInterval)
	isReady := slices.ContainsFunc(contest.awaited, func(w *workload) bool { return w.tolerates(opened.Spec.Taints) })
	now, progress := n.Clock.Now(), c.progressOf(node)
	if isReady && progress.readySince.IsZero() {
		progress.readySince = now
	}
	var result outcome
	switch {
	case err != nil:
		result = refused
		n.warn(node, err.Error())
	case !contest.isAtRisk():
		result = bound
	case contest.isOutranked():
		result = outranked
	case contest.wouldSkewSpread():
		result = spread
	case n.Timeout == 0, taint.TimeAdded == nil, now.Sub(taint.TimeAdded.Time) >= maxTaintAge, isReady && now.Sub(progress.readySince) >= n.Timeout:
		result = timedOut
		n.warn(node, "Its nominated pods were not bound in time: see the Node's conditions, and their FailedScheduling Events.")
	default:
		if err := c.admit(ctx, contest.pods, taint, progress.admitted); err != nil {
			result = refused
			n.warn(node, fmt.Sprintf("Allow the provider to add a toleration to pods, or set --nomination-timeout=0: %v", err))
		} else if isReady {
			return reconcile.Result{RequeueAfter: bindingInterval}, nil
		} else {
			return reconcile.Result{RequeueAfter: startingInterval}, nil
		}
	}
	err = n.Kube.Patch(ctx, opened, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: bindingInterval}, nil
	} else if err == nil {
		n.count(result)
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

func (c *Controller) progressOf(node *corev1.Node) *progress {
	known, found := c.nodes.Get(node.UID)
	if !found {
		known = &progress{admitted: sets.New[types.UID]()}
		c.nodes.Set(node.UID, known, maxTaintAge)
	}
	return known.(*progress)
}

// admit gives the toleration to each pod that lacks it.
func (c *Controller) admit(ctx context.Context, pods []client.ObjectKey, taint corev1.Taint, admitted sets.Set[types.UID]) error {
	ctx, cancel := context.WithTimeout(ctx, c.nominator.Timeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(podsAtOnce)
	for _, key := range pods {
		pod := &corev1.Pod{}
		// A pod that the cache lacks is gone.
		if c.nominator.Kube.Get(ctx, key, pod) != nil || admitted.Has(pod.UID) || pod.Spec.NodeName != "" || (scheduling.Taints{taint}).ToleratesPod(pod) == nil {
			continue
		}
		admitted.Insert(pod.UID)
		group.Go(func() error { return client.IgnoreNotFound(c.nominator.Kube.Patch(ctx, pod, tolerate(pod, taint))) })
	}
	return group.Wait()
}

// tolerate appends to the pod's tolerations, since the cache may not have seen them all.
func tolerate(pod *corev1.Pod, taint corev1.Taint) client.Patch {
	toleration := fmt.Sprintf(`{"key": %q, "operator": "Equal", "value": %q, "effect": %q}`, taint.Key, taint.Value, taint.Effect)
	if len(pod.Spec.Tolerations) == 0 {
		return client.RawPatch(types.MergePatchType, []byte(`{"spec": {"tolerations": [`+toleration+`]}}`))
	}
	return client.RawPatch(types.JSONPatchType, []byte(`[{"op": "add", "path": "/spec/tolerations/-", "value": `+toleration+`}]`))
}
