package cli

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestCheckFindsServicesThatDoNotGetWhatTheyAskFor(t *testing.T) {
	web := func(change func(*world, *corev1.Service)) func(*world) {
		return func(w *world) {
			s := service("web")
			change(w, s)
			w.addService(s)
		}
	}
	ofClass := func(class string) func(*world) {
		return web(func(_ *world, s *corev1.Service) { s.Spec.LoadBalancerClass = &class })
	}
	unready := func(reason, message string) func(*world) {
		return web(func(_ *world, s *corev1.Service) { setReady(s, metav1.ConditionFalse, reason, message) })
	}
	runTroubles(t, map[string]trouble{
		"new":              {want: "ok services: 1 LoadBalancer Service", prepare: web(func(*world, *corev1.Service) {})},
		"AWS's class":      {want: "fail services: shop/web: has the loadBalancerClass service.k8s.aws/nlb | convert", prepare: ofClass("service.k8s.aws/nlb")},
		"another class":    {want: "warn services: has the loadBalancerClass metallb | Install that controller", prepare: ofClass("metallb")},
		"no internal pool": {want: "fail services: names no pool | flags: {internal-ip-pools: NAME}", prepare: unready("FloatingIPUnavailable", "--internal-ip-pools names no pool")},
		"no node yet":      {want: "warn services: port taken | add a node", prepare: unready("NoNodeForFloatingIP", "port taken")},
		"internal, with a public address": {want: "warn services: keeps 198.18.0.2 | Set it", prepare: web(func(w *world, s *corev1.Service) {
			serve(s)
			s.Annotations[awsInternal] = "true"
			w.add(w.event(s, "oxide", "AddressNotInternal", "The Service keeps 198.18.0.2. Set it.", time.Minute))
		})},
	})
}

func TestCheckFindsPodsThatDoNotGetWhatTheyAskFor(t *testing.T) {
	given := func(change func(*planning)) func(*world) {
		return func(w *world) {
			p := w.planning()
			p.working("a", 2)
			change(p)
			p.store()
		}
	}
	spreading := func(namespace string) func(*world) {
		return given(func(p *planning) {
			for _, name := range []string{"one", "two"} {
				pod := p.running(name, "a", "1")
				pod.Namespace = namespace
				pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1}}
			}
		})
	}
	runTroubles(t, map[string]trouble{
		"about to get a node": {want: "ok pods: none", prepare: given(func(p *planning) { p.pending("web", "3") })},
		"AWS's label": {want: "warn pods: 1 pod (shop/web): no node comes | Require karpenter.k8s.oxide/instance-cpu", prepare: given(func(p *planning) {
			p.pending("web", "1").Spec.NodeSelector = map[string]string{"karpenter.k8s.aws/instance-cpu": "4"}
		})},
		"a zone spread":      {want: "warn pods: 2 pods (shop/one, shop/two): the pod's topology spread on topology.kubernetes.io/zone spreads nothing | sled", prepare: spreading("shop")},
		"the distribution's": {want: "ok pods: none", prepare: spreading("kube-system")},
	})
}
