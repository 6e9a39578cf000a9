package cli

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestHandOverRemovesOnlyWhatWeWroteAndOnlyOnceNothingNeedsIt(t *testing.T) {
	w := newWorld(t)
	web := service("web")
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.18.0.1", IPMode: new(corev1.LoadBalancerIPModeProxy)}}
	web.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Message: "served by node a"}, {Type: "example.com/Other"}}
	companion := service(servicespec.CompanionName(web))
	companion.Spec.LoadBalancerClass = new(servicespec.CompanionClass)
	companion.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: web.Name, UID: web.UID, Controller: new(true)}}
	companion.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "172.30.0.5"}}
	holder := node("a", "")
	holder.Annotations = map[string]string{ownership.BorrowedPrefix + "id": "default/web", handover.Annotation: "[]", "example.com/other": "stays"}
	placeholder := &appsv1.Deployment{ObjectMeta: named("kube-system", "oxide-port-placeholder-tcp-443")}
	placeholder.Labels = map[string]string{"k8s.oxide/placeholder-group": "tcp-443"}
	running := ccm()
	running.Spec.Template.Spec.Containers[0].Args, running.Status.Replicas = []string{"--firewall-mode=None"}, 2
	w.add(web, companion, holder, placeholder, running)

	w.run("hand-over").want(exitError, "still runs")
	running.Spec.Template.Spec.Containers[0].Args = nil
	w.must(w.kube.Update(w.ctx, running))
	w.run("hand-over").want(exitError, "only a companion still catches", "web")

	web.Status.LoadBalancer.Ingress = append(web.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: "172.30.0.6"})
	w.must(w.kube.Status().Update(w.ctx, web))
	w.run("hand-over", "--dry-run").want(0, "Would remove companion Service")
	w.run("hand-over").want(0, "Removed companion Service", "conditions from Service", "annotations from Node a", "placeholder Deployment")
	w.run("hand-over").want(0, "Nothing of our")
	w.must(w.kube.Get(w.ctx, client.ObjectKeyFromObject(web), web))
	w.must(w.kube.Get(w.ctx, client.ObjectKeyFromObject(holder), holder))
	if len(web.Status.Conditions) != 1 || len(web.Status.LoadBalancer.Ingress) != 2 || len(holder.Annotations) != 1 {
		t.Errorf("others' entries were not left alone: %+v, %v", web.Status, holder.Annotations)
	}
}
