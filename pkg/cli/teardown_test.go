package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/teardown"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// living is a cluster with one of everything, whose controllers act only when the test has them.
type living struct {
	*world
	web      *corev1.Service
	claim    *karpv1.NodeClaim
	instance oxide.Instance
	ip       oxide.FloatingIP
}

func newLiving(t *testing.T) living {
	l := living{world: newWorld(t)}
	var worker *corev1.Node
	l.claim, worker, l.instance = l.karpenterNode("worker")
	l.ip = l.address("web", markOf(clusterID, ownership.Service, "web").String(), l.instance.ID)
	l.web = service("web", l.ip)
	l.web.Finalizers, l.claim.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}, []string{karpv1.TerminationFinalizer}
	l.add(l.claim, worker, nodePool("default"), nodePool("spare"))
	l.addService(l.web)
	return l
}

// finalize does a controller's clean-up if the object is being deleted.
func (l living) finalize(object client.Object, cleanUp func()) {
	if err := l.kube.Get(l.t.Context(), client.ObjectKeyFromObject(object), object); err == nil && object.GetDeletionTimestamp() != nil {
		cleanUp()
		object.SetFinalizers(nil)
		l.must(l.kube.Update(l.t.Context(), object))
	}
}

func (l living) runCCM() {
	l.finalize(l.web, func() {
		l.must(l.Rack.MoveFloatingIP(l.ip.ID, ""))
		l.must(l.Client.FloatingIPDelete(l.t.Context(), l.ip.ID))
	})
}

// runControllers leaves the disk behind, as a crash might.
func (l living) runControllers() {
	l.runCCM()
	l.finalize(l.claim, func() { l.must(l.Rack.RemoveInstance(l.instance.ID)) })
}

func TestTeardownRemovesServicesThenPoolsThenNodesAndSweepsWhatIsLeft(t *testing.T) {
	l := newLiving(t)
	classed, internal, otherCloud := service("classed"), service("internal"), nodePool("other-cloud")
	classed.Spec.LoadBalancerClass, internal.Spec.Type = new("example.com/lb"), corev1.ServiceTypeClusterIP
	otherCloud.Spec.Template.Spec.NodeClassRef.Group = "example.com"
	l.add(classed, internal, otherCloud)
	l.stdin, l.between = strings.NewReader("yes\r\n"), l.runControllers

	l.run("teardown").want(exitOK, "To delete: 1 Service, 2 NodePools, 1 NodeClaim, 1 address, 1 instance, 1 disk", "1 disk left", "Done.")
	if diff := cmp.Diff([]string{"delete web", "delete default", "delete spare", "delete worker"}, l.kubeWrites); diff != "" {
		t.Error(diff)
	}
	if left := l.Rack.Leftovers(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	result := decode[teardown.Result](l.run("teardown", "-o", "json").want(exitOK, "To delete: nothing"))
	if result.Outcome != teardown.Done {
		t.Errorf("a second run ended %s", result.Outcome)
	}
}

func TestTeardownNeedsAYes(t *testing.T) {
	l := newLiving(t)
	for _, answer := range []string{"", "\n", "y\n", "no\n", "yes please\n"} {
		l.stdin = strings.NewReader(answer)
		l.run("teardown").want(exitRefused, "instance "+l.instance.Name, "nothing was deleted", "--yes")
	}
	l.run("teardown", "--dry-run", "--yes").want(exitOK, "dry run")
}

// interruptingReader is a user who presses Ctrl-C at the prompt.
type interruptingReader struct {
	interrupt func()
	released  <-chan struct{}
}

func (r interruptingReader) Read([]byte) (int, error) {
	r.interrupt()
	<-r.released
	return 0, io.EOF
}

func TestTeardownCanBeInterruptedAndRunAgain(t *testing.T) {
	l := newLiving(t)
	var interrupt func()
	l.ctx, interrupt = context.WithCancel(t.Context())
	l.stdin = interruptingReader{interrupt, t.Context().Done()}
	if l.run("teardown").want(exitInterrupted); len(l.kubeWrites) > 0 {
		t.Errorf("Ctrl-C at the prompt wrote %v", l.kubeWrites)
	}
	l.ctx, l.between = context.WithCancel(t.Context())
	l.run("teardown", "--yes").want(exitInterrupted, "run the same command again")
	l.ctx, l.between = t.Context(), l.runControllers
	l.run("teardown", "--yes").want(exitOK, "Done.")
}

func TestNodesStayUntilTheCCMHasFinished(t *testing.T) {
	l := newLiving(t)
	down := ccm()
	down.Status.ReadyReplicas = 0
	l.install(l.Rack.Token(), provider(), down)
	l.run("teardown", "--yes", "--timeout=1m").want(exitUnfinished,
		"Service shop/web waits for Deployment kube-system/oxide-cloud-controller-manager, which has no ready pod", "NodePool default goes after the Services")
	if diff := cmp.Diff([]string{"delete web"}, l.kubeWrites); diff != "" {
		t.Error(diff)
	}
}

func TestATimeoutNamesWhatBlocksADrain(t *testing.T) {
	guarded, pinned := pod("db", "worker"), pod("job", "worker")
	guarded.Labels["app"], pinned.Annotations[karpv1.DoNotDisruptAnnotationKey] = "db", "true"
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: named("shop", "db-budget")}
	budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: guarded.Labels}
	for want, objects := range map[string][]client.Object{
		"pod shop/db is held by PodDisruptionBudget db-budget. Remove that, or pass --skip-drain": {guarded, budget},
		"pod shop/job is held by its annotation karpenter.sh/do-not-disrupt":                      {pinned},
		"has the finalizer karpenter.sh/termination; see whether the provider runs":               nil,
	} {
		l := newLiving(t)
		l.add(objects...)
		l.between = l.runCCM
		l.run("teardown", "--yes", "--timeout=10s").want(exitUnfinished, "Timed out", want, "goes with NodeClaim worker")
		if slices.Contains(l.kubeWrites, "patch worker") {
			t.Error("the drain was cut short unasked")
		}
		l.run("teardown", "--yes", "--timeout=10s", "--skip-drain")
		l.must(l.kube.Get(l.ctx, client.ObjectKeyFromObject(l.claim), l.claim))
		if l.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey] == "" || len(l.kubeWrites) != 1 {
			t.Errorf("--skip-drain wrote %v, leaving %v", l.kubeWrites, l.claim.Annotations)
		}
	}
}

func TestTeardownStopsWhenANodePoolComesBack(t *testing.T) {
	l := newLiving(t)
	l.between = func() {
		l.runCCM()
		again := nodePool("default")
		again.UID = "made-again"
		l.must(client.IgnoreAlreadyExists(l.kube.Create(l.ctx, again)))
	}
	l.run("teardown", "--yes").want(exitUnfinished, "Blocked", "NodePool default was made after teardown began")
	l.must(l.kube.Get(l.ctx, client.ObjectKey{Name: "default"}, &karpv1.NodePool{}))
}

func TestARunningInstanceWithNoClaimNeedsForce(t *testing.T) {
	w := newWorld(t)
	w.machine(clusterID, "of-the-original")
	w.addRule("theirs", markOf(clusterID, ownership.Service, "web").String(), "443")
	w.run("teardown", "--yes").want(exitUnfinished, "NodeClaim of-the-original (not in the cluster)", "may serve a copy of this cluster: pass --force")
	if writes := w.Rack.Requests().Writes(); writes.Total() > 0 {
		t.Errorf("wrote %v", writes)
	}
	w.run("teardown", "--yes", "--force").want(exitOK)
}

func TestKeptAndBorrowedAddressesAreListedAndStay(t *testing.T) {
	w := newWorld(t)
	keeper := service("keeper", w.address("not-yet-marked-keep", markOf(clusterID, ownership.Service, "keeper").String(), ""))
	keeper.Annotations[string(servicespec.KeepFloatingIP)] = "true"
	w.addService(keeper)
	w.addService(service("borrower", w.address("www", "", "")))
	w.run("teardown", "--yes").want(exitOK, "To delete: 2 Services", "To stay: 2 addresses", "kept by k8s.oxide/keep-floating-ip", "borrowed by Service shop/borrower")
	if got := len(w.Rack.State().FloatingIPs); got != 2 {
		t.Errorf("%d addresses are left, want 2", got)
	}
}

func TestTeardownUsesTheControllersClusterIDAndNotTheShells(t *testing.T) {
	w := newWorld(t)
	t.Setenv("OXIDE_CLUSTER_ID", "from-the-shell")
	w.install(w.Rack.Token(), provider("OXIDE_CLUSTER_ID", "chosen"), ccm("OXIDE_CLUSTER_ID", "chosen"))
	w.run("teardown", "--dry-run").want(exitOK, "Cluster chosen,")
}

func TestTeardownRefusesWhatItCouldNotFinish(t *testing.T) {
	l := newLiving(t)
	l.install(l.Rack.Token(), provider("OXIDE_CLUSTER_ID", "other"), ccm())
	l.run("teardown", "--yes").want(exitRefused, "cluster ID is other, but the CCM's is our-cluster")

	l = newLiving(t)
	l.install(l.Rack.Token(), provider(), ccm())
	replica := func(name, nodeName string) *corev1.Pod {
		p := pod(name, nodeName)
		p.Namespace, p.Labels[cluster.NameLabel] = "kube-system", cluster.ProviderName
		return p
	}
	l.add(replica("a", "worker"))
	l.run("teardown", "--yes").want(exitRefused, "the provider runs only on nodes that it would remove, such as worker")
	l.add(replica("b", "cp"), node("cp", ""))
	l.between = l.runControllers
	l.run("teardown", "--yes").want(exitOK)
}

func TestControllersAreFoundUnderAnotherName(t *testing.T) {
	w := newWorld(t)
	renamed := ccm("OXIDE_CLUSTER_ID", "chosen")
	renamed.Labels[cluster.NameLabel] = "cloud"
	w.add(credentials(testHost, w.Rack.Project(), w.Rack.Token()), renamed)
	w.run("teardown", "--dry-run").want(exitOK, "Cluster chosen,")
}

func TestAnotherLoadBalancersServicesStay(t *testing.T) {
	w := newWorld(t)
	elsewhere := service("elsewhere")
	elsewhere.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: "lb.example.com"}}
	w.addService(elsewhere)
	w.add(service("pending"))
	if w.run("teardown", "--yes").want(exitOK, "To delete: nothing", "Service shop/elsewhere not served by the CCM"); len(w.kubeWrites) > 0 {
		t.Errorf("wrote %v to a cluster that has nothing of ours", w.kubeWrites)
	}
	w.install(w.Rack.Token(), provider(), ccm())
	w.run("teardown", "--yes").want(exitOK, "To stay: 1 Service")
	if diff := cmp.Diff([]string{"delete pending"}, w.kubeWrites); diff != "" {
		t.Error(diff)
	}
}

func TestAddressesFromOxidesCCMAreListedAsGoing(t *testing.T) {
	w := newWorld(t)
	w.addService(service("made", w.address("kubernetes-shop-made", "Managed by oxide-cloud-controller-manager.", "")))
	w.addService(service("by-hand", w.address("kubernetes-shop-by-hand", "", "")))
	w.run("teardown", "--yes").want(exitOK, "To delete: 2 Services, 2 addresses")
	if writes := w.Rack.Requests().Writes(); writes.Total() > 0 {
		t.Errorf("the plugin itself wrote %v to what has no mark", writes)
	}
}
