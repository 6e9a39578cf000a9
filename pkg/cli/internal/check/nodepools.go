package check

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
)

// karpenterFacts are all of Karpenter's objects, whichever provider they name, and what ours has published.
type karpenterFacts struct {
	status   *providerstatus.Status
	pools    karpv1.NodePoolList
	overlays overlays.NodeOverlayList
	buffers  buffers.CapacityBufferList
	err      error
}

func readKarpenter(ctx context.Context, kube client.Reader) karpenterFacts {
	var k karpenterFacts
	k.status, k.err = providerstatus.Read(ctx, kube)
	for _, list := range []client.ObjectList{&k.pools, &k.overlays, &k.buffers} {
		if err := kube.List(ctx, list); !meta.IsNoMatchError(err) {
			k.err = errors.Join(k.err, err)
		}
	}
	return k
}

// checkNodePools fails each NodePool that can never launch.
func checkNodePools(f *facts) []Finding {
	found, k := findings{check: "node-pools"}, &f.karpenter
	if len(k.pools.Items)+len(k.overlays.Items)+len(k.buffers.Items) == 0 {
		return nil
	}
	var unjudged []string
	for i := range k.pools.Items {
		pool := &k.pools.Items[i]
		problems := k.status.Problems(pool)
		for _, problem := range problems {
			// The check of NodeClasses reports a missing one.
			if problem.Reason != nodepoolcheck.NodeClassNotFound {
				found.add(Failure, problem.Fix, "NodePool %s can never launch a node: %s", pool.Name, problem.Message)
			}
		}
		if k.status != nil && len(problems) == 0 && nodepoolcheck.IsOurs(pool) && k.status.NodePools[pool.Name].UID != pool.UID {
			unjudged = append(unjudged, pool.Name)
		}
	}
	switch {
	case k.err != nil:
		found.add(Skipped, "", "not all could be judged: %v", k.err)
	case k.status == nil:
		found.add(Skipped, "", "requirements and feature gates are judged once the provider has published its instance types")
	case len(unjudged) > 0:
		found.add(Skipped, "", "the provider has not yet published the instance types of NodePool %s", output.Some(unjudged))
	case len(found.all) == 0 && len(f.NodePools) > 0 && haveNodeClasses(f):
		found.add(OK, "", "instance types meet the requirements of %s", output.Count(len(f.NodePools), "NodePool"))
	}
	return found.all
}

func haveNodeClasses(f *facts) bool {
	return !slices.ContainsFunc(f.NodePools, func(pool karpv1.NodePool) bool { return !f.HasNodeClass(pool.Spec.Template.Spec.NodeClassRef.Name) })
}

// checkFeatures fails each NodeOverlay and CapacityBuffer that does nothing.
func checkFeatures(f *facts) []Finding {
	found, k := findings{check: "features"}, &f.karpenter
	if k.status == nil || len(k.overlays.Items)+len(k.buffers.Items) == 0 {
		return nil
	}
	report := func(kind string, object client.Object, own *nodepoolcheck.Problem) {
		if problem := cmp.Or(nodepoolcheck.GateOff(object, k.status.FeatureGates), own); problem != nil {
			found.add(Failure, problem.Fix, "%s %s has no effect: %s", kind, cluster.Name(object), problem.Message)
		}
	}
	for i := range k.overlays.Items {
		report("NodeOverlay", &k.overlays.Items[i], overlayProblem(&k.overlays.Items[i]))
	}
	for i := range k.buffers.Items {
		report("CapacityBuffer", &k.buffers.Items[i], bufferProblem(&k.buffers.Items[i]))
	}
	return found.orOK("%s and %s, with their gates on", output.Count(len(k.overlays.Items), "NodeOverlay"), output.Count(len(k.buffers.Items), "CapacityBuffer"))
}

func overlayProblem(overlay *overlays.NodeOverlay) *nodepoolcheck.Problem {
	for _, condition := range overlay.Status.Conditions {
		if condition.Type == overlays.ConditionTypeValidationSucceeded && condition.IsFalse() {
			return &nodepoolcheck.Problem{Message: condition.Message, Fix: "Correct what is named. Overlays that change the same thing need different weights."}
		}
	}
	for _, r := range overlay.Spec.Requirements {
		if ours := nodepoolcheck.Equivalent(r.Key); ours != "" && r.Operator != corev1.NodeSelectorOpNotIn && r.Operator != corev1.NodeSelectorOpDoesNotExist {
			return &nodepoolcheck.Problem{Message: "it requires " + r.Key + ", which no instance type here has", Fix: "Require " + ours + " instead."}
		}
	}
	return nil
}

func bufferProblem(buffer *buffers.CapacityBuffer) *nodepoolcheck.Problem {
	if !meta.IsStatusConditionFalse(buffer.Status.Conditions, buffers.ReadyForProvisioningCondition) {
		return nil
	}
	return &nodepoolcheck.Problem{
		Message: meta.FindStatusCondition(buffer.Status.Conditions, buffers.ReadyForProvisioningCondition).Message,
		Fix:     "Point its podTemplateRef or scalableRef at an object in its own namespace.",
	}
}

func checkIPv6(f *facts) []Finding {
	found := findings{check: "node-classes"}
	for i := range f.NodeClasses {
		if problem := nodepoolcheck.IPv6Confined(&f.NodeClasses[i]); problem != nil {
			found.add(Warning, problem.Fix, "OxideNodeClass %s: %s", f.NodeClasses[i].Name, problem.Message)
		}
	}
	return found.all
}
