package loadbalancer

import (
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// copied returns a copy of the cluster as it is now, not yet started. Kubelets go on reporting to the original.
func (w *world) copied() *world {
	var objects []runtime.Object
	for resource, kind := range map[schema.GroupVersionResource]string{
		servicesResource: "Service",
		corev1.SchemeGroupVersion.WithResource("nodes"):          "Node",
		coordinationv1.SchemeGroupVersion.WithResource("leases"): "Lease",
	} {
		list, err := w.kube.Tracker().List(resource, resource.GroupVersion().WithKind(kind), "")
		w.must(err)
		objects = append(objects, list)
	}
	other := newWorld(w.t, w.rack, w.settings, objects...)
	w.locked(func() { other.version = w.version })
	return other
}

func TestACloneIsNoticedOnBothSidesBeforeItDoesHarm(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("web", 443)
		w.serve("stays", 80)
		other := w.copied()
		// The copy knows neither this Service nor the node that the first moves to.
		w.serve("newer", 81)
		w.addNodes("c")
		w.editNode("b", disrupted)
		w.editNode("a", disrupted)
		w.within(3*time.Second, w.served("web", "c"))
		w.wait(time.Minute)

		w.wantNoWrites(clone.Verdict, func() {
			other.start()
			other.addNodes("x")
		})
		defer func() { other.stop() }()
		w.wantEvent("kube-system Warning CloneDetected")
		other.wantEvent("kube-system Warning CloneDetected")
		w.wantNoWrites(20*time.Minute, func() {
			other.restart()
			other.editService("stays", terminating)
			w.must(want("clean-up refused", other.cleanUp("stays") != nil, true))
		})
		w.must(errors.Join(w.served("web", "c")(), w.served("stays", "c")(), w.served("newer", "c")()))

		other.stop()
		w.addNodes("d", "e")
		w.must(w.rack.FailInstance("c"))
		w.within(10*time.Second, w.served("web", "d", "e"))
		holder := w.holder("web")
		w.editNode(holder, disrupted)
		w.wait(5 * time.Minute)
		w.must(w.served("web", holder)())
		w.wantEvent("web Warning FloatingIPMoveBlocked", "another live cluster")

		w.wait(6 * time.Minute)
		w.must(errors.Join(w.served("web")(), want("moved once the alarm is over", w.holder("web") != holder, true), want("probes", len(w.rack.State().Groups), 0)))
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestMovesByHandRaiseNoAlarm(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		_, err := w.rack.AddInstance(rack.InstanceSpec{Name: "outsider"})
		w.must(err)
		w.serve("web", 443)
		w.must(w.rack.MoveFloatingIP(w.address("web").Name, "outsider"))
		w.within(22*time.Second, w.served("web", "a"))

		w.must(w.rack.MoveFloatingIP(w.address("web").Name, "outsider"))
		w.wait(clone.Verdict)
		w.must(want("holder", w.holder("web"), "outsider"))
		w.wantEvent("web Warning FloatingIPMoveBlocked", "someone else")
		w.within(25*time.Second, w.served("web", "a"))
		w.wait(time.Minute)
		w.wantNoEvent("CloneDetected")
		w.must(want("probes", len(w.rack.State().Groups), 0))
	})
}
