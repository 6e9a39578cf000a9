package loadbalancer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/instances"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

const clusterID = "here"

var servicesResource = corev1.SchemeGroupVersion.WithResource("services")

func init() {
	klog.SetLoggerWithOptions(logr.Discard(), klog.ContextualLogger(true))
	// The fake's watches panic when they are full, as they can be after a burst of writes on a busy machine.
	watch.DefaultChanSize = 2000
}

// world runs the real Reconciler against the simulated rack and a fake cluster, in the virtual time of synctest.
type world struct {
	t        *testing.T
	rack     *rack.Rack
	kube     *fake.Clientset
	dynamic  *dynamicfake.FakeDynamicClient
	client   *oxide.Client
	settings Settings
	*Reconciler
	stop func()

	mu      sync.Mutex
	events  []string
	version int
	// mute holds the nodes whose heartbeats do not arrive.
	mute map[string]bool
	// skew holds how wrong the clocks of nodes are.
	skew map[string]time.Duration
	// refuseStatus makes writes of a status fail.
	refuseStatus bool
	// refuseCompanions is a ResourceQuota with no room.
	refuseCompanions bool
}

// option changes the settings or the rack before they are used.
type option func(*Settings, *rack.Config)

func run(t *testing.T, test func(*world), options ...option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		settings := DefaultSettings("image")
		cfg := rack.DefaultConfig()
		cfg.Pools = append(cfg.Pools,
			rack.Pool{Name: "six", IPVersion: "v6", Default: true},
			rack.Pool{Name: "private", CIDR: "10.99.0.0/24"},
			rack.Pool{Name: "tiny", CIDR: "10.98.0.0/24", Size: 1})
		for _, change := range options {
			change(&settings, &cfg)
		}
		w := newWorld(t, racktest.New(t, cfg, clock.RealClock{}), settings)
		w.start()
		// Calls that wait for a sled outlive the process.
		defer time.Sleep(3 * time.Minute)
		defer func() { w.stop() }()
		test(w)
	})
}

func newWorld(t *testing.T, r *rack.Rack, settings Settings, objects ...runtime.Object) *world {
	w := &world{t: t, rack: r, client: oxidetest.Client(t, r), kube: fake.NewSimpleClientset(objects...), settings: settings, mute: map[string]bool{}}
	w.dynamic = dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{nodes.NodeClaims: "NodeClaimList"})
	w.kube.PrependReactor("update", "services", w.updateService)
	w.kube.PrependReactor("create", "services", w.createService)
	w.kube.PrependReactor("patch", "nodes", w.patchNode)
	return w
}

// patchNode honours a patch's resource version, which counts the Node's patches.
func (w *world) patchNode(action clienttesting.Action) (bool, runtime.Object, error) {
	patch, tracker := action.(clienttesting.PatchAction), w.kube.Tracker()
	var sent corev1.Node
	current, err := tracker.Get(patch.GetResource(), "", patch.GetName())
	if err = errors.Join(err, json.Unmarshal(patch.GetPatch(), &sent)); err != nil {
		return true, nil, err
	}
	version := current.(*corev1.Node).ResourceVersion
	if sent.ResourceVersion != "" && sent.ResourceVersion != version {
		return true, nil, apierrors.NewConflict(patch.GetResource().GroupResource(), patch.GetName(), nil)
	}
	_, patched, err := clienttesting.ObjectReaction(tracker)(action)
	if err != nil {
		return true, nil, err
	}
	patched.(*corev1.Node).ResourceVersion = version + "1"
	return true, patched, tracker.Update(patch.GetResource(), patched, "")
}

func (w *world) start() {
	ctx, cancel := context.WithCancel(w.t.Context())
	factory := informers.NewSharedInformerFactory(w.kube, 0)
	r, err := New(Config{
		Settings: w.settings, Kube: w.kube, Dynamic: w.dynamic, Services: factory.Core().V1().Services(), Nodes: factory.Core().V1().Nodes(),
		Inventory: inventory.New(w.client, clock.RealClock{}), Recorder: recorder{w: w}, Clock: clock.RealClock{},
		Registerer: prometheus.NewRegistry(), Cluster: plan.Cluster{ID: clusterID, Name: "kubernetes"},
	})
	w.must(err)
	starter := instances.NewStarter(w.kube, factory.Core().V1().Nodes(), r.Inventory, r.Recorder, r.Clock, nil)
	factory.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { starter.Run(ctx) })
	running.Go(func() { r.Run(ctx) })
	w.Reconciler, w.stop = r, func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
	synctest.Wait()
}

func (w *world) restart() {
	w.stop()
	w.start()
}

// updateService adds what the API server has and the fake lacks: resource versions. It also checks,
// at every write, that no two Services capture the same port of a private address.
func (w *world) updateService(action clienttesting.Action) (bool, runtime.Object, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	service := action.(clienttesting.UpdateAction).GetObject().(*corev1.Service).DeepCopy()
	current, err := w.kube.Tracker().Get(servicesResource, service.Namespace, service.Name)
	switch {
	case err != nil:
		return true, nil, err
	case current.(*corev1.Service).ResourceVersion != service.ResourceVersion:
		return true, nil, apierrors.NewConflict(servicesResource.GroupResource(), service.Name, nil)
	case action.GetSubresource() == "status" && w.refuseStatus:
		return true, nil, apierrors.NewServiceUnavailable("down")
	}
	w.wantNoNewClash(current.(*corev1.Service), service)
	w.version++
	service.ResourceVersion = strconv.Itoa(w.version)
	return true, service, w.kube.Tracker().Update(servicesResource, service, service.Namespace)
}

func (w *world) wantNoNewClash(before, after *corev1.Service) {
	list, _ := w.kube.Tracker().List(servicesResource, corev1.SchemeGroupVersion.WithKind("Service"), "")
	for _, other := range list.(*corev1.ServiceList).Items {
		sharesPort := slices.ContainsFunc(other.Spec.Ports, func(port corev1.ServicePort) bool { return slices.Contains(after.Spec.Ports, port) })
		isSame := other.UID == after.UID || metav1.IsControlledBy(&other, after) || metav1.IsControlledBy(after, &other)
		for _, ip := range caught(after) {
			if !isSame && sharesPort && slices.Contains(caught(&other), ip) && !slices.Contains(caught(before), ip) && !isCaughtByTwin(list, after, ip) {
				w.t.Errorf("%s and %s both list %s", after.Name, other.Name, ip)
			}
		}
	}
}

// isCaughtByTwin reports whether a Service only takes an IP over from its companion, or a companion from its Service.
func isCaughtByTwin(list runtime.Object, service *corev1.Service, ip string) bool {
	return slices.ContainsFunc(list.(*corev1.ServiceList).Items, func(twin corev1.Service) bool {
		return (metav1.IsControlledBy(&twin, service) || metav1.IsControlledBy(service, &twin)) && slices.Contains(caught(&twin), ip)
	})
}

type recorder struct {
	record.EventRecorder
	w *world
}

func (r recorder) Event(object runtime.Object, kind, reason, message string) {
	r.w.locked(func() {
		r.w.events = append(r.w.events, strings.Join([]string{object.(metav1.Object).GetName(), kind, reason, message}, " "))
	})
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within requires check to pass before limit has gone by.
func (w *world) within(limit time.Duration, check func() error) {
	w.t.Helper()
	for began := time.Now(); ; w.wait(100 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) >= limit {
			w.t.Fatalf("after %v: %v\nEvents:\n%s", limit, err, strings.Join(w.eventsWith(), "\n"))
		}
	}
}

func (w *world) eventsWith(texts ...string) (found []string) {
	w.locked(func() {
		for _, event := range w.events {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event, text) }) {
				found = append(found, event)
			}
		}
	})
	return found
}

func (w *world) wantEvent(texts ...string) {
	w.t.Helper()
	w.within(5*time.Second, func() error {
		return want(fmt.Sprintf("an Event with %q", texts), len(w.eventsWith(texts...)) > 0, true)
	})
}

func (w *world) wantNoEvent(texts ...string) {
	w.t.Helper()
	if found := w.eventsWith(texts...); len(found) > 0 {
		w.t.Fatalf("unwanted Events: %q", found)
	}
}

// wantNoWrites requires that nothing is written to the rack during change and for a while after.
func (w *world) wantNoWrites(period time.Duration, change func()) {
	w.t.Helper()
	w.rack.ResetRequests()
	change()
	w.wait(period)
	// A doubt that lasts is probed, which changes nothing that serves.
	requests := w.rack.Requests()
	if writes := requests.Writes(); writes.Total() > requests.Of("anti_affinity_group_create").Total()+requests.Of("anti_affinity_group_delete").Total() {
		w.t.Fatalf("wrote to the rack: %v\nEvents:\n%s", writes, strings.Join(w.eventsWith(), "\n"))
	}
}

func want[T any](what string, got, wanted T) error {
	if fmt.Sprint(got) != fmt.Sprint(wanted) {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}
