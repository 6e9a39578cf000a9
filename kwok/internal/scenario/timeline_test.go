package scenario

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// healthy has two nodes. The first runs a pod and holds a Service's address.
func healthy(changes ...func(*view)) *view {
	v := &view{}
	for name, ip := range map[string]string{"a": "10.0.0.1", "b": "10.0.0.2"} {
		v.rack.Instances = append(v.rack.Instances, rack.Instance{ID: name, Hostname: name, BootID: "1", NICs: []rack.NIC{{IPv4: netip.MustParseAddr(ip)}}})
		v.nodes.Items = append(v.nodes.Items, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{SystemUUID: name}},
		})
	}
	v.rack.FloatingIPs = []rack.FloatingIP{{IP: netip.MustParseAddr("192.0.2.1"), InstanceID: "a"}}
	v.pods.Items = []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: "web"},
		Spec:       corev1.PodSpec{NodeName: "a"}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}}
	v.services.Items = []corev1.Service{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}},
	}}
	v.services.Items[0].Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}, {IP: "10.0.0.1"}}
	for _, change := range changes {
		change(v)
	}
	return v
}

func unserved(v *view)     { v.rack.FloatingIPs = nil }
func addressMoved(v *view) { v.rack.FloatingIPs[0].InstanceID = "b" }
func statusMoved(v *view)  { v.services.Items[0].Status.LoadBalancer.Ingress[1].IP = "10.0.0.2" }
func noPods(v *view)       { v.pods.Items = nil }

func guestsDown(v *view) {
	for i := range v.rack.Instances {
		v.rack.Instances[i].Silent = true
	}
}

func podsRefused(v *view) {
	v.replicaSets.Items = []appsv1.ReplicaSet{{Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(3))}}}
}

func replicaSetRefused(v *view) {
	v.deployments.Items = []appsv1.Deployment{{Spec: appsv1.DeploymentSpec{Replicas: new(int32(4))}}}
}

// play records one view every ten seconds.
func play(views ...*view) *timeline {
	got := newTimeline()
	for i, v := range views {
		got.record(time.Duration(i)*10*time.Second, v, nil)
	}
	return got
}

func TestAddressIsDownUntilRackAndStatusAgree(t *testing.T) {
	got := play(healthy(unserved), healthy(unserved), healthy(), healthy(addressMoved), healthy(addressMoved, statusMoved))
	want := []report.Address{{
		Service: "ns/web", Family: "IPv4", Number: 1, Type: "FloatingIP", IP: "192.0.2.1", Moves: 1, LongestDown: 10,
		Spans: []report.Span{{From: 0, To: 20}, {From: 20, To: 30, Holder: "a"}, {From: 30, To: 40}, {From: 40, To: 40, Holder: "b"}},
	}}
	if diff := cmp.Diff(want, got.addresses.all); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestExpectationsAreJudgedByWhatReallyRan(t *testing.T) {
	limit := new(15 * time.Second)
	pods, addresses := expect{PodsRunningWithin: limit}, expect{MaxAddressDowntime: limit}
	brief := []*view{healthy(), healthy(guestsDown), healthy(), healthy(guestsDown), healthy()}
	long := []*view{healthy(), healthy(guestsDown), healthy(guestsDown), healthy()}
	for name, tc := range map[string]struct {
		expect expect
		views  []*view
		met    bool
		got    string
	}{
		"short waits do not add up":   {pods, brief, true, "longest wait 10s (ns/web)"},
		"a pod on a dead node waits":  {pods, long, false, "longest wait 20s (ns/web)"},
		"pods that were never made":   {pods, []*view{healthy(podsRefused)}, false, "3 still waiting at the end"},
		"a ReplicaSet never made":     {pods, []*view{healthy(replicaSetRefused)}, false, "4 still waiting at the end"},
		"no pod at all":               {pods, []*view{healthy(noPods)}, false, "there never was a pod"},
		"short outages do not add up": {addresses, brief, true, "longest 10s (ns/web)"},
		"a dead holder":               {addresses, long, false, "longest 20s (ns/web)"},
		"never served":                {addresses, []*view{healthy(unserved)}, false, "ns/web was never served"},
		"down at the end":             {addresses, []*view{healthy(), healthy(unserved)}, false, "ns/web was down at the end"},
		"a limit that is just met":    {expect{MaxNodes: new(2)}, brief, true, "2 at the peak"},
		"a limit that is passed":      {expect{MaxNodes: new(1)}, brief, false, "2 at the peak"},
	} {
		checks := tc.expect.judge(play(tc.views...).outcome())
		if len(checks) != 1 || checks[0].Met != tc.met || checks[0].Got != tc.got {
			t.Errorf("%s: got %+v, want %v, %q", name, checks, tc.met, tc.got)
		}
	}
}

func TestLeakMissesTheExpectation(t *testing.T) {
	check := expect{NothingLeaked: true}.judge(outcome{leaks: []string{"disk a"}})[0]
	if check.Met || check.Got != "left on the rack: disk a" {
		t.Errorf("got %+v", check)
	}
}

func TestPodIsNotCountedTwiceWhileItsOwnersStatusLags(t *testing.T) {
	v := healthy(podsRefused)
	v.replicaSets.Items[0].UID = "set"
	v.replicaSets.Items[0].OwnerReferences = []metav1.OwnerReference{{UID: "deployment", Controller: new(true)}}
	v.deployments.Items = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{UID: "deployment"}}}
	v.pods.Items[0].OwnerReferences = []metav1.OwnerReference{{UID: "set", Controller: new(true)}}
	if got := play(v).latest; got.PodsRunning != 1 || got.PodsWaiting != 2 {
		t.Errorf("%d run and %d wait, want 1 and 2", got.PodsRunning, got.PodsWaiting)
	}
}

func TestNodeOnAReplacedImageIsOutdatedWithoutDrift(t *testing.T) {
	v := healthy()
	v.wantedImages = map[string]string{"class": "new"}
	for i, image := range []string{"old", "new"} {
		v.rack.Instances[i].Image.ID = image
		v.nodeClaims.Items = append(v.nodeClaims.Items, karpv1.NodeClaim{
			Spec:   karpv1.NodeClaimSpec{NodeClassRef: &karpv1.NodeClassReference{Name: "class"}},
			Status: karpv1.NodeClaimStatus{ProviderID: "oxide://" + v.rack.Instances[i].ID},
		})
	}
	if got := play(v); got.latest.NodesOutdated != 1 || !got.unfinished {
		t.Errorf("%d are outdated and unfinished is %v, want 1 and true", got.latest.NodesOutdated, got.unfinished)
	}
}

func TestJobLacksOnlyThePodsThatItStillNeeds(t *testing.T) {
	for name, tc := range map[string]struct {
		completions   *int32
		counted, want int
	}{
		"much is left":                  {new(int32(9)), 0, 3},
		"its status lags":               {new(int32(3)), 0, 2},
		"pods went with their nodes":    {new(int32(9)), 8, 1},
		"the last pod has just ended":   {new(int32(1)), 0, 0},
		"a work queue has been emptied": {nil, 0, 0},
	} {
		v := healthy()
		v.jobs.Items = []batchv1.Job{{
			ObjectMeta: metav1.ObjectMeta{UID: "job"},
			Spec:       batchv1.JobSpec{Parallelism: new(int32(3)), Completions: tc.completions}, Status: batchv1.JobStatus{Succeeded: int32(tc.counted)},
		}}
		v.pods.Items[0].OwnerReferences = []metav1.OwnerReference{{UID: "job", Controller: new(true)}}
		v.pods.Items[0].Status.Phase = corev1.PodSucceeded
		if got := play(v).latest.PodsWaiting; got != tc.want {
			t.Errorf("%s: %d wait, want %d", name, got, tc.want)
		}
	}
}
