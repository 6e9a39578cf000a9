//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

func TestKarpenterMakesRoomForAProxyAndTeardownRemovesIt(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	s.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
	service, ours := newLoadBalancer("web", 443), client.HasLabels{"k8s.oxide/proxy"}
	service.Annotations = map[string]string{"k8s.oxide/tls-ports": "443", "k8s.oxide/tls-secret": "web"}
	s.create(newNodeClass("default"), consolidating(newNodePool("default")), service)
	served := func() error {
		s.refresh(service)
		condition := meta.FindStatusCondition(service.Status.Conditions, "k8s.oxide/ProxyReady")
		return errors.Join(want("nodes", len(s.nodes()), 2), want("both pods are ready", condition != nil && strings.Contains(condition.Message, "2 of 2"), true),
			want("the address is served", meta.IsStatusConditionTrue(service.Status.Conditions, "k8s.oxide/Ready"), true))
	}
	s.eventually("the proxy serves", served)
	var deployments appsv1.DeploymentList
	s.must(s.Client.List(s.ctx, &deployments, ours))
	deployment := &deployments.Items[0]
	generation := deployment.Generation
	// Neither consolidation nor the API server's defaults may stir it.
	s.consistently("the proxy stays as it is", 15*time.Second, served)
	s.refresh(deployment)
	s.must(want("changes of the Deployment", deployment.Generation-generation <= 1, true))
	s.must(s.pluginSays("status", 0, "default/web "+deployment.Name+" 2/2"))

	s.must(s.pluginSays("teardown --yes --timeout=4m", 0, "Done."))
	s.eventually("nothing is left of the proxy", func() error {
		var errs []error
		for _, list := range []client.ObjectList{&deployments, &corev1.PodList{}, &corev1.ConfigMapList{}, &corev1.ServiceList{}, &policyv1.PodDisruptionBudgetList{}} {
			errs = append(errs, s.Client.List(s.ctx, list, ours), want("objects", meta.LenList(list), 0))
		}
		return errors.Join(errs...)
	})
	s.awaitEmptyRack()
}
