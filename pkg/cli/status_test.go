package cli

import (
	"context"
	"strings"
	"testing"
	"time"

	opstatus "github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func smallQuota(c *rack.Config) {
	c.Quota = rack.Resources{CPUs: 30, Memory: 120 * rack.GiB, Storage: 300 * rack.GiB}
	c.OtherUsage = rack.Resources{CPUs: 8, Memory: 32 * rack.GiB, Storage: 100 * rack.GiB}
}

func TestStatusShowsWhatTheClusterHolds(t *testing.T) {
	w := newWorld(t, smallQuota)
	_, first, holder := w.karpenterNode("first")
	_, second, unready := w.karpenterNode("second")
	second.Status.Conditions = nil
	w.add(first, second, w.fixedNode(rack.InstanceSpec{Name: "cp", CPUs: 4, Memory: 16 * rack.GiB, BootDisk: 40 * rack.GiB}))
	w.machine("another-cluster", "first")
	kept := markOf(clusterID, ownership.Service, "old")
	kept.Keep = true
	w.addService(service("web", w.address("a", markOf(clusterID, ownership.Service, "web").String(), holder.ID)))
	w.addService(service("mail", w.address("b", "Mine.", unready.ID)))
	w.address("c", kept.String(), "")
	w.address("d", markOf("another-cluster", ownership.Service, "theirs").String(), "")

	const want = `Cluster our-cluster, in project demo at http://127.0.0.1

Quota
                                             █ OURS   ▒ OTHERS   · FREE    TOTAL
  vCPU      ████████▒▒▒▒▒▒▒▒▒▒············   8        10         12        30
  Memory    ██████▒▒▒▒▒▒▒▒▒···············   24 GiB   36 GiB     60 GiB    120 GiB
  Storage   ██████▒▒▒▒▒▒▒▒▒▒▒·············   60 GiB   110 GiB    130 GiB   300 GiB

Nodes
  POOL      SHAPE   READY   VCPU   MEMORY
  (none)    4-16    1/1     4      16 GiB
  default   2-4     1/2     4      8 GiB

Addresses
  SERVICE     ADDRESS      HOLDER   OWNERSHIP
  shop/mail   198.18.0.3   second   borrowed   the holder is not Ready
  shop/old    198.18.0.4   -        kept       its Service is gone
  shop/web    198.18.0.2   first    owned

Pending
  nothing
`
	if diff := cmp.Diff(want, w.run("status").want(exitOK).stdout); diff != "" {
		t.Error(diff)
	}
	if got := decode[status.Status](w.run("status", "-o", "json")).Quota.CPUs; got != (status.Share{Ours: 8, Others: 10, Free: 12, Total: 30}) {
		t.Errorf("got %+v", got)
	}
}

func TestStatusSaysWhyThingsArePending(t *testing.T) {
	w := newWorld(t, smallQuota)
	class, pool := nodeClass("broken"), nodePool("default")
	class.Status.Conditions = []opstatus.Condition{{Type: "Ready", Status: "False"}, {Type: "SubnetsReady", Status: "False", Message: "no subnet matches"}}
	pool.Spec.Template.Spec.NodeClassRef.Name = "missing"
	gone, old := &karpv1.NodeClaim{ObjectMeta: named("", "gone")}, &karpv1.NodeClaim{ObjectMeta: named("", "old")}
	w.add(class, pool,
		w.event(gone, "karpenter", "NoSledFits", "no sled has room", 5*time.Minute), w.event(gone, "karpenter", "InsufficientCapacityError", "again", 4*time.Minute),
		w.event(old, "karpenter", "SubnetFull", "long ago", 2*time.Hour), w.event(old, "karpenter", "InsufficientCapacityError", "long ago", time.Hour))

	booting, _, _ := w.karpenterNode("booting")
	booting.Status.Conditions = conditions(karpv1.ConditionTypeLaunched)
	refused, _, _ := w.karpenterNode("refused")
	refused.Status.Conditions = []opstatus.Condition{{Type: karpv1.ConditionTypeLaunched, Status: "Unknown", Reason: "LaunchFailed", Message: "the rack is down"}}
	w.add(booting, refused)

	p := w.planning()
	p.pool.Name, p.shortFrom = "good", 8
	p.booting("coming", 4)
	p.pending("one", "1")
	p.pending("two", "1")
	p.pending("huge", "7")
	p.running("running", "somewhere", "1")
	p.running("unheard", "", "1").Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "unbound \x1b[2Jvolume\nclaim"}}
	p.store()

	crowded := service("crowded")
	crowded.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Status: metav1.ConditionFalse, Message: "port 443 is taken on every node"}}
	w.addService(crowded)
	w.addService(service("new"))

	o := w.run("status").want(exitOK,
		"OxideNodeClass broken SubnetsReady: no subnet matches",
		"NodePool default its OxideNodeClass missing does not exist",
		"NodeClaim gone was refused 5m ago (NoSledFits): no sled has room",
		"2 NodeClaims: booting, coming its instance is running, and has not joined yet",
		"NodeClaim refused is not launched: the rack is down",
		"2 Pods: shop/one, shop/two a node is on its way",
		"Pod shop/huge NodePool good: shape 8-16 would do, but the silo's quota has no room",
		"which Karpenter waits for: unbound [2Jvolume claim",
		"Service shop/crowded port 443 is taken on every node",
		"Service shop/new has no address yet")
	if strings.Contains(o.stdout, "\x1b") || strings.Contains(o.stdout, "shop/running") || strings.Contains(o.stdout, "long ago") {
		t.Errorf("got:\n%q", o.stdout)
	}
}

func TestAFailedListIsNotShownAsAnEmptyRack(t *testing.T) {
	w := newWorld(t)
	w.must(w.Rack.Inject(rack.Fault{Operation: "disk_list", Status: 503}))
	for _, line := range []string{"status", "capture", "teardown --yes", "teardown --list"} {
		if o := w.run(strings.Fields(line)...).want(exitError, "listing disks"); o.stdout != "" {
			t.Errorf("%s printed:\n%s", line, o.stdout)
		}
	}
}

func TestStatusShowsRollsAndUseByNodePool(t *testing.T) {
	p := newWorld(t, smallQuota).planning()
	p.working("new", 4)
	p.set(p.drifted("leaving").claim, karpv1.ConditionTypeDisruptionReason, "Drifted")
	p.drifted("waiting")
	p.drifted("stuck")
	p.budget("on-stuck")
	p.pool.Spec.Limits, p.pool.Status.Resources = karpv1.Limits(amounts("cpu", "20")), amounts("cpu", "16", "memory", "32Gi", "nodes", "4")
	o := p.store().run("status").want(exitOK,
		"POOL NODES VCPU MEMORY OF THE QUOTA default 4 16 of 20 32 GiB 27% vCPU, 13% memory, 13% storage",
		"1 of 4 nodes up to date, 1 leaving, 2 to go Node stuck it has drifted (ImageDrift); PodDisruptionBudget shop/on-stuck allows no eviction Fix: Add replicas")
	if strings.Contains(o.stdout, "waiting") {
		t.Errorf("a node that waits for its turn is shown as blocked:\n%s", o.stdout)
	}
}

func TestStatusListsOtherClassesHidesCompanionsAndKeepsToANamespace(t *testing.T) {
	p := newWorld(t).planning()
	foreign, metal, companion, elsewhere := service("foreign"), service("metal"), service("companion"), service("elsewhere")
	foreign.Spec.LoadBalancerClass, metal.Spec.LoadBalancerClass, companion.Spec.LoadBalancerClass = new("service.k8s.aws/nlb"), new("metallb"), new(servicespec.CompanionClass)
	serve(metal)
	elsewhere.Namespace, p.pending("far", "1").Namespace = "other", "other"
	p.address("a", servicespec.OwnMark(clusterID, elsewhere).String(), "")
	w := p.with(foreign, metal, companion, elsewhere).store()

	w.run("status").want(exitOK, "Service other/elsewhere", "Pod other/far", "other/elsewhere 198.18.0.1")
	o := w.run("status", "-n", "shop").want(exitOK, "Service shop/foreign has the loadBalancerClass service.k8s.aws/nlb")
	for _, hidden := range []string{"metal", "companion", "other/"} {
		if strings.Contains(o.stdout, hidden) {
			t.Errorf("%s is shown:\n%s", hidden, o.stdout)
		}
	}
}

func TestStatusShowsSharedSeveralAndRoutedAddresses(t *testing.T) {
	w := newWorld(t)
	_, a, first := w.karpenterNode("a")
	_, b, second := w.karpenterNode("b")
	shared, own := w.address("dns", servicespec.SharedMark(clusterID, "shop", "dns").String(), first.ID), markOf(clusterID, ownership.Service, "web")
	tcp, udp := service("tcp", shared), service("udp", shared)
	tcp.Annotations[string(servicespec.SharedAddress)], udp.Annotations[string(servicespec.SharedAddress)] = "dns", "dns"
	w.add(a, b, tcp, udp, service("web", w.address("web-1", own.String(), first.ID), w.routedAddress("web-2", servicespec.WithIndex(own, 1).String(), second.ID)))
	w.run("status").want(exitOK, "shop/tcp 198.18.0.2 a owned shared as dns shop/udp 198.18.0.2 a owned shared as dns shop/web 198.18.0.3 a owned shop/web", "b owned routed")
}

func TestWithoutTheRackStatusShowsWhatTheClusterKnows(t *testing.T) {
	p := newWorld(t).planning()
	_, holder := p.working("a", 2)
	holder.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "172.30.0.5"}}
	web := service("web")
	serve(web)
	web.Status.LoadBalancer.Ingress = append(web.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: "172.30.0.5"})
	p.with(web).pending("huge", "50")
	w, known := p.store(), []string{"default 2-4 1/1 2 4 GiB", "OWNERSHIP shop/web 198.18.0.2 a - Pending", "asks for 50 vCPUs"}

	w.useToken("oxide-token-unknown")
	w.run("status").want(exitError, append(known, "refuses the token")...)
	t.Setenv("OXIDE_HOST", "")
	t.Setenv("OXIDE_TOKEN", "")
	w.run("status").want(exitOK, append(known, "no Oxide login")...)
	if report := decode[map[string]any](w.run("status", "-o", "json")); report["quota"] != nil || report["rackError"] == nil {
		t.Errorf("got %v, want no quota and the reason", report)
	}
}

func TestWatchShowsEachChangeOnceAndOutlastsErrors(t *testing.T) {
	w := newWorld(t)
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	kube := w.kube
	steps := []func(){func() {}, func() { w.addService(service("new")) }, func() {}, func() { w.kube = nil }, func() { w.kube = kube }, stop}
	w.ctx, w.between = ctx, func() {
		steps[0]()
		steps = steps[1:]
	}
	o := w.run("status", "--watch").want(exitInterrupted, "warning: the cluster is out of reach")
	if reports, changed := strings.Count(o.stdout, "Cluster our-cluster"), strings.Count(o.stdout, "shop/new"); reports != 3 || changed != 2 {
		t.Errorf("want the first report, the change, and the one after the error:\n%s", o.stdout)
	}
}
