//go:build real && linux

package real

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestNoServiceFallsSilentInARollOfSixNodes(t *testing.T) {
	const nodes, limit = 6, 2 * time.Second
	ccm := ccmWith("Companion")
	// Placeholders run our image, which this cluster lacks. The app "wide" keeps enough nodes.
	ccm.Args = append(ccm.Args, "--port-placeholders=false")
	l := startLab(t, cluster.Options{RealGuests: &cluster.RealGuests{}, CCM: ccm})
	l.run(t, `kubectl oxide init --project "$PROJECT" | kubectl apply -f -`)
	l.run(t, `kubectl patch nodepool default --type merge --patch '{"spec": {"disruption": {"consolidateAfter": "Never"}}}'`)
	l.deploy(t, app{Name: "wide", Replicas: nodes, Apart: true, Bare: true})
	must(t, want("nodes", len(l.launched(t)), nodes))

	// The hard case: two Local Services need port 443 on a node each, their pods begin on the same two nodes, and new pods are slow to be ready.
	l.run(t, "kubectl cordon %s", nodeNames(l.launched(t)[2:]))
	l.deploy(t,
		app{Name: "shop", Replicas: 2, Apart: true, StartSeconds: 30, Bare: true},
		app{Name: "blog", Replicas: 2, Apart: true, StartSeconds: 30, Bare: true})
	l.run(t, "kubectl uncordon %s", nodeNames(l.launched(t)[2:]))
	targets := l.serve(t,
		balancer{name: "local-shop", app: "shop", port: 443, local: true},
		balancer{name: "local-blog", app: "blog", port: 443, local: true},
		balancer{name: "floating", app: "wide", port: 80},
		balancer{name: "routed", app: "wide", port: 443, routed: true},
		balancer{name: "local-routed", app: "shop", port: 443, routed: true, local: true},
		balancer{name: "shared-a", app: "shop", port: 8001, sharedKey: "both"},
		balancer{name: "shared-b", app: "blog", port: 8002, sharedKey: "both"},
		balancer{name: "several", app: "wide", port: 8003, count: 2})

	began := time.Now()
	for i, made := range allUnderLoad(t, targets, func() { l.rollAll(t) }) {
		checkSilence(t, targets[i], made, limit)
	}
	t.Logf("RESULT: the roll took %v", time.Since(began).Round(time.Second))
}

func nodeNames(nodes []corev1.Node) (names string) {
	for _, node := range nodes {
		names += node.Name + " "
	}
	return names
}

// rollAll changes the image, and has patience for each of the old nodes in turn.
func (l *lab) rollAll(t *testing.T) {
	image, err := l.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-next"})
	must(t, err)
	old := func() int {
		return len(slices.DeleteFunc(l.Rack.State().Instances, func(i rack.Instance) bool { return i.Fixed != nil || i.Image.ID == image.ID }))
	}
	l.run(t, `kubectl patch oxidenodeclass default --type merge --patch '{"spec": {"imageSelectorTerms": [{"id": %q}]}}'`, image.ID)
	for left := old(); left > 0; left = old() {
		eventually(t, fmt.Sprintf("one of %d old nodes to go", left), func() error { return want("one has gone", old() < left, true) })
	}
}
