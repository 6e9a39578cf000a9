package cli

import (
	"strings"
	"testing"
	"time"

	opstatus "github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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

	one, two, huge, gated, unheard := pod("one", ""), pod("two", ""), pod("huge", ""), pod("gated", ""), pod("unheard", "")
	huge.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("20")}}}}
	gated.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
	unheard.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "unbound \x1b[2Jvolume\nclaim"}}
	w.add(one, two, huge, gated, unheard, pod("running", "somewhere"),
		w.event(one, "karpenter", "FailedScheduling", "long ago", time.Hour),
		w.event(one, "karpenter", "Nominated", "Pod should schedule on: a", time.Minute),
		w.event(one, "default-scheduler", "FailedScheduling", "no nodes", time.Second),
		w.event(two, "karpenter", "Nominated", "Pod should schedule on: b", time.Minute),
		w.event(huge, "karpenter", "FailedScheduling", `Failed to schedule pod, no instance type has enough resources, requirements=a In [b], resources={"cpu":"20"}`, time.Minute))

	crowded := service("crowded")
	crowded.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Status: metav1.ConditionFalse, Message: "port 443 is taken on every node"}}
	w.addService(crowded)
	w.addService(service("new"))

	o := w.run("status").want(exitOK,
		"OxideNodeClass broken SubnetsReady: no subnet matches",
		"NodePool default its OxideNodeClass missing does not exist",
		"NodeClaim gone was refused 5m ago (NoSledFits): no sled has room",
		"NodeClaim booting its instance is running, and has not joined yet",
		"NodeClaim refused is not launched: the rack is down",
		"2 Pods: shop/one, shop/two a node is on its way",
		`Pod shop/huge no instance type has enough resources for {"cpu":"20"} (the silo's quota has only 18 vCPUs left)`,
		"Pod shop/gated has the scheduling gate example.com/queue",
		"Pod shop/unheard unbound [2Jvolume claim",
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
