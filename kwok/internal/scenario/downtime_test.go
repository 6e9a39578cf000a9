package scenario

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func onInstanceA(change func(*rack.Instance)) func(*view) {
	return func(v *view) {
		change(&v.rack.Instances[slices.IndexFunc(v.rack.Instances, func(i rack.Instance) bool { return i.ID == "a" })])
	}
}

func onNodeA(change func(*corev1.Node)) func(*view) {
	return func(v *view) {
		change(&v.nodes.Items[slices.IndexFunc(v.nodes.Items, func(n corev1.Node) bool { return n.Name == "a" })])
	}
}

var (
	aDown     = onInstanceA(func(i *rack.Instance) { i.BootID = "" })
	aDraining = onNodeA(func(n *corev1.Node) { n.DeletionTimestamp = &metav1.Time{} })
	aTainted  = onNodeA(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} })
)

func aGone(v *view) {
	v.rack.Instances = slices.DeleteFunc(v.rack.Instances, func(i rack.Instance) bool { return i.ID == "a" })
}

func TestNodeIsDownFromItsDeathUntilItServesOrIsGone(t *testing.T) {
	down := func(outcome report.Outcome, to report.Seconds) []report.Downtime {
		return []report.Downtime{{Name: "a", Longest: to - 10, Total: to - 10, Outcome: outcome, Outages: []report.Outage{{From: 10, To: to, Wanted: 1}}}}
	}
	for name, tc := range map[string]struct {
		views []*view
		want  []report.Downtime
	}{
		"booting":           {[]*view{healthy(aDown), healthy(aDown), healthy()}, nil},
		"drained":           {[]*view{healthy(), healthy(aDraining), healthy(aDown), healthy(aGone)}, nil},
		"back":              {[]*view{healthy(), healthy(aDown), healthy(aTainted), healthy(), healthy()}, down(report.Recovered, 30)},
		"replaced":          {[]*view{healthy(), healthy(aDown), healthy(aGone), healthy(aGone)}, down(report.Removed, 20)},
		"left with a taint": {[]*view{healthy(), healthy(aDown), healthy(aTainted)}, down(report.StillDown, 20)},
	} {
		if diff := cmp.Diff(tc.want, play(tc.views...).nodes.worstFirst()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestWorkloadIsDownOnlyWhenItLosesPodsThatItWants(t *testing.T) {
	with := func(running int, replicas int32) *view {
		v := healthy()
		v.deployments.Items = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: "d"}, Spec: appsv1.DeploymentSpec{Replicas: &replicas}}}
		v.replicaSets.Items = []appsv1.ReplicaSet{{ObjectMeta: metav1.ObjectMeta{UID: "r", OwnerReferences: []metav1.OwnerReference{{UID: "d", Controller: new(true)}}}}}
		v.pods.Items[0].OwnerReferences = []metav1.OwnerReference{{UID: "r", Controller: new(true)}}
		v.pods.Items = slices.Repeat(v.pods.Items, running)
		return v
	}
	got := play(with(0, 3), with(3, 3), with(3, 9), with(9, 9), with(4, 4), with(3, 4), with(1, 4), with(4, 4)).workloads.worstFirst()
	want := []report.Downtime{{
		Name: "Deployment ns/web", Longest: 20, Total: 20, Outcome: report.Recovered, Outages: []report.Outage{{From: 50, To: 70, FewestUp: 1, Wanted: 4}},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// stored gives node a three disks beside its boot disk, of which only the last is not scratch.
func stored(changes ...func(*view)) *view {
	return healthy(append([]func(*view){func(v *view) {
		for _, name := range []string{"boot", "kubelet", "cache", "data"} {
			v.rack.Disks = append(v.rack.Disks, rack.Disk{ID: name, Name: name, InstanceID: "a"})
		}
		onInstanceA(func(i *rack.Instance) { i.Disks = v.rack.Disks })(v)
		v.nodeClasses.Items = []v1alpha1.OxideNodeClass{{Spec: v1alpha1.OxideNodeClassSpec{DataDisks: []v1alpha1.DataDisk{{KubeletStorage: true}, {Scratch: true}, {}}}}}
		v.nodeClaims.Items = []karpv1.NodeClaim{{
			Spec: karpv1.NodeClaimSpec{NodeClassRef: &karpv1.NodeClassReference{}}, Status: karpv1.NodeClaimStatus{ProviderID: "oxide://a"},
		}}
	}}, changes...)...)
}

func TestDataDisksFate(t *testing.T) {
	deleted := stored(aGone, func(v *view) { v.rack.Disks = nil })
	detached := stored(aGone, func(v *view) { v.rack.Disks[3].InstanceID = "" })
	expunged := stored(aDown, func(v *view) { v.rack.Disks[3].Lost = true })
	fate := func(fate report.Fate, at report.Seconds, cause string) report.Disks {
		return report.Disks{{Name: "data", Node: "a", Fate: fate, LostAt: at, Cause: cause}}
	}
	for name, tc := range map[string]struct {
		views []*view
		want  report.Disks
		met   bool
	}{
		"back":         {[]*view{stored(), stored(aDown), stored()}, fate(report.DiskAttached, 0, ""), true},
		"kept":         {[]*view{stored(), stored(aDown), detached}, fate(report.DiskKept, 0, ""), true},
		"healed away":  {[]*view{stored(noPods), stored(aDown), detached, deleted}, fate(report.DiskLost, 30, "deleted with a node that was down"), false},
		"consolidated": {[]*view{stored(), stored(noPods, aDraining), deleted}, fate(report.DiskLost, 20, "deleted with a node that was drained"), false},
		"expunged":     {[]*view{stored(), expunged, deleted}, fate(report.DiskLost, 10, "its sled was expunged"), false},
		"a spare":      {[]*view{stored(noPods), stored(noPods, aDraining), deleted}, nil, false},
		"never joined": {[]*view{stored(aDown), deleted}, nil, false},
	} {
		got := play(tc.views...).outcome()
		if diff := cmp.Diff(tc.want, got.disks); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if check := (expect{NoDiskLost: true}).judge(got)[0]; check.Met != tc.met {
			t.Errorf("%s: got %+v", name, check)
		}
	}
}

func TestInstanceThatIsNoReadyNodeMissesNodesReady(t *testing.T) {
	if check := (expect{NodesReady: true}).judge(play(healthy(aDown)).outcome())[0]; check.Met || check.Got != "1 of 2 instances are ready nodes at the end" {
		t.Errorf("got %+v", check)
	}
}

func TestExpungingTakesTheSledThatIsDown(t *testing.T) {
	for want, sleds := range map[int][]rack.Sled{
		1: {{UsedCPUs: 8}, {Silent: true}},
		2: {{Lost: true, Expunged: true}, {UsedCPUs: 2}, {UsedCPUs: 4}},
	} {
		if got := (&expunge{}).choose(sleds); got != want {
			t.Errorf("got sled %d of %+v, want %d", got, sleds, want)
		}
	}
}
