package check

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
)

// waiting are the findings on what Services and pods ask for and do not get. The reasons are those of package explain.
type waiting struct{ services, pods []Finding }

// unremarkable are the causes that pass by themselves, or that another check reports.
var unremarkable = []explain.Cause{
	explain.AwaitsCCM, explain.AwaitsScheduler, explain.AwaitsLaunch, explain.NodeComing, explain.AwaitsDisks, explain.FitsExistingNode, explain.Preempting,
	explain.SchedulingGated, explain.Deleting, explain.Undetermined,
	explain.CCMNotRunning, explain.ProviderNotRunning, explain.NoNodePool, halt.Reason,
}

func readWaiting(ctx context.Context, f *explain.Facts, err error) waiting {
	var (
		services   corev1.ServiceList
		pods       corev1.PodList
		namespaces corev1.NamespaceList
	)
	if err == nil {
		err = errors.Join(f.Kube.List(ctx, &services), f.Kube.List(ctx, &pods), f.Kube.List(ctx, &namespaces))
	}
	if err != nil {
		return waiting{pods: one("pods", Skipped, "", "what pods and Services wait for is not known: %v", err)}
	}
	explainer := explain.New(ctx, f)
	spreads := topology.NewCluster(f.Nodes, pods.Items, namespaces.Items)
	return waiting{judgeServices(ctx, explainer.Services, services.Items), judgePods(ctx, explainer.Pods, spreads, pods.Items)}
}

func judgeServices(ctx context.Context, explainer explain.Services, services []corev1.Service) []Finding {
	found := findings{check: "services"}
	for i := range services {
		service := &services[i]
		if _, err := servicespec.Parse(service); servicespec.IsOurs(service) && (err != nil || len(explainer.HostPortConflicts(service)) > 0) {
			continue // The check of its settings fails.
		}
		reason, lacking := explainer.Unserved(ctx, service)
		if !lacking && servicespec.IsOurs(service) {
			reason, lacking = explainer.Shortfall(service)
		}
		// The check of proxies reports their conditions.
		proxy := meta.FindStatusCondition(service.Status.Conditions, servicespec.ProxyCondition)
		ofProxy := proxy != nil && proxy.Status != metav1.ConditionTrue && (reason.Cause == explain.Cause(proxy.Reason) || reason.Cause == explain.PartlyServed)
		if !lacking || ofProxy || slices.Contains(unremarkable, reason.Cause) {
			continue
		}
		// Any other cause may pass when a node or a pod comes.
		level := Warning
		if reason.Cause == explain.InvalidService || reason.Cause == "FloatingIPUnavailable" || nodepoolcheck.IsForeignLabel(ptr.Deref(service.Spec.LoadBalancerClass, "")) {
			level = Failure
		}
		found.add(level, cmp.Or(reason.Fix, "Do as the message says, and see the Service's Events."), "Service %s: %s", cluster.Name(service), reason.Message)
	}
	return found.all
}

// judgePods only warns, since a pod's owner is seldom the cluster's.
func judgePods(ctx context.Context, explainer *explain.Pods, spreads *topology.Cluster, pods []corev1.Pod) []Finding {
	var reasons []explain.Reason
	names := map[explain.Reason][]string{}
	for i := range pods {
		if reason, found := podReason(ctx, explainer, spreads, &pods[i]); found {
			if names[reason] = append(names[reason], cluster.Name(&pods[i])); len(names[reason]) == 1 {
				reasons = append(reasons, reason)
			}
		}
	}
	found := findings{check: "pods"}
	for _, reason := range reasons {
		found.add(Warning, cmp.Or(reason.Fix, "See `kubectl oxide status`."), "%s (%s): %s", output.Count(len(names[reason]), "pod"), output.Some(names[reason]), reason.Message)
	}
	return found.orOK("none is known to be stuck, or to spread over zones")
}

func podReason(ctx context.Context, explainer *explain.Pods, spreads *topology.Cluster, pod *corev1.Pod) (explain.Reason, bool) {
	if !podutils.IsActive(pod) {
		return explain.Reason{}, false
	}
	if pod.Spec.NodeName == "" {
		if reason := explainer.Explain(ctx, pod).Reason; !slices.Contains(unremarkable, reason.Cause) {
			reason.Message = "no node comes: " + reason.Message
			return reason, true
		}
	}
	// Distributions spread their own pods over zones, and undo any edit.
	if problems := spreads.Problems(pod); len(problems) > 0 && pod.Namespace != metav1.NamespaceSystem {
		return explain.OfTopology(problems[0]), true
	}
	return explain.Reason{}, false
}
