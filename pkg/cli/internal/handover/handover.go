// Package handover removes what our cloud controller manager wrote in the cluster, once another has taken its place.
//
// The CCM cannot do that itself: a pod that is told to stop does not know whether its successor is one of ours. What
// stays behind is not harmless. A companion goes on catching a port of a node that no longer has the address,
// placeholders keep nodes, a former holder's drain waits for nothing, and the condition names a holder that is no
// longer true. Nothing on the rack is touched.
package handover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	serving "github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	placeholderLabel = "k8s.oxide/placeholder-group"
	conditionPrefix  = "k8s.oxide/"
)

// Result is what was removed, or would be.
type Result struct {
	DryRun  bool     `json:"dryRun"`
	Removed []string `json:"removed"`
}

// Print implements output.Report.
func (r Result) Print(page *output.Page) {
	verb := "Removed"
	if r.DryRun {
		verb = "Would remove"
	}
	for _, what := range r.Removed {
		page.Linef("%s %s", verb, what)
	}
	if len(r.Removed) == 0 {
		page.Linef("Nothing of our cloud controller manager is left in the cluster.")
	}
}

// step is one write.
type step struct {
	what string
	do   func() error
}

// Run removes all that it finds, or nothing if some Service would lose its traffic.
func Run(ctx context.Context, kube client.Client, dryRun bool) (Result, error) {
	result := Result{DryRun: dryRun, Removed: []string{}}
	installed, err := cluster.ReadInstallation(ctx, kube)
	if err != nil {
		return result, err
	}
	if ccm := installed.CCM; ccm != nil && isOurs(ccm.Deployment) && ccm.Deployment.Status.Replicas > 0 {
		return result, fmt.Errorf("our cloud controller manager still runs, as Deployment %s/%s, and would write it all again: replace it first", ccm.Deployment.Namespace, ccm.Deployment.Name)
	}
	var (
		services     corev1.ServiceList
		nodes        corev1.NodeList
		placeholders appsv1.DeploymentList
	)
	if err := errors.Join(kube.List(ctx, &services), kube.List(ctx, &nodes), kube.List(ctx, &placeholders, client.HasLabels{placeholderLabel})); err != nil {
		return result, fmt.Errorf("reading the cluster: %w", err)
	}
	if dependent := dependOnCompanions(services.Items); len(dependent) > 0 {
		return result, fmt.Errorf("only a companion still catches the traffic of %s: wait until the other controller has written the status", output.Some(dependent))
	}
	steps := append(serviceSteps(ctx, kube, services.Items), nodeSteps(ctx, kube, nodes.Items)...)
	for _, deployment := range placeholders.Items {
		steps = append(steps, deletion(ctx, kube, "placeholder Deployment", &deployment))
	}
	for _, s := range steps {
		if !dryRun {
			if err := client.IgnoreNotFound(s.do()); err != nil {
				return result, fmt.Errorf("removing %s: %w", s.what, err)
			}
		}
		result.Removed = append(result.Removed, s.what)
	}
	return result, nil
}

// isOurs tells our Deployment from that of Oxide's chart, which has the same name and labels.
func isOurs(deployment *appsv1.Deployment) bool {
	container := deployment.Spec.Template.Spec.Containers[0]
	return slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(arg string) bool { return strings.HasPrefix(arg, "--firewall-mode") })
}

// dependOnCompanions names the Services whose own status gives kube-proxy nothing to catch.
func dependOnCompanions(services []corev1.Service) (names []string) {
	isCaught := func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP
	}
	for _, companion := range services {
		if !servicespec.IsCompanion(&companion) || len(companion.Status.LoadBalancer.Ingress) == 0 {
			continue
		}
		for _, service := range services {
			if metav1.IsControlledBy(&companion, &service) && servicespec.IsOurs(&service) && !slices.ContainsFunc(service.Status.LoadBalancer.Ingress, isCaught) {
				names = append(names, service.Namespace+"/"+service.Name)
			}
		}
	}
	return names
}

func deletion(ctx context.Context, kube client.Client, kind string, object client.Object) step {
	return step{kind + " " + client.ObjectKeyFromObject(object).String(), func() error { return kube.Delete(ctx, object) }}
}

func serviceSteps(ctx context.Context, kube client.Client, services []corev1.Service) (steps []step) {
	isOurs := func(condition metav1.Condition) bool { return strings.HasPrefix(condition.Type, conditionPrefix) }
	for _, service := range services {
		if servicespec.IsCompanion(&service) {
			steps = append(steps, deletion(ctx, kube, "companion Service", &service))
		} else if slices.ContainsFunc(service.Status.Conditions, isOurs) {
			steps = append(steps, step{"our conditions from Service " + service.Namespace + "/" + service.Name, func() error {
				patch := client.StrategicMergeFrom(service.DeepCopy())
				service.Status.Conditions = slices.DeleteFunc(service.Status.Conditions, isOurs)
				return kube.Status().Patch(ctx, &service, patch)
			}})
		}
	}
	return steps
}

func nodeSteps(ctx context.Context, kube client.Client, nodes []corev1.Node) (steps []step) {
	for _, node := range nodes {
		before := node.DeepCopy()
		maps.DeleteFunc(node.Annotations, func(key, _ string) bool {
			return key == serving.Annotation || strings.HasPrefix(key, ownership.BorrowedPrefix)
		})
		if len(node.Annotations) != len(before.Annotations) {
			steps = append(steps, step{"our annotations from Node " + node.Name, func() error { return kube.Patch(ctx, &node, client.MergeFrom(before)) }})
		}
	}
	return steps
}
