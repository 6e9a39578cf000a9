//go:build bench

package bench

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	cloudproviderapi "k8s.io/cloud-provider/api"
)

// watch follows Nodes and pods, because polling lists would load the API server that is being measured.
type watch struct {
	nodes, pods cache.Store

	mu sync.Mutex
	// tainted holds when each Node that still waits for the CCM appeared.
	tainted map[string]time.Time
	waits   []time.Duration
	// started holds when each pod was first seen running.
	started map[types.UID]time.Time
}

func (r *rig) protobufClient() kubernetes.Interface {
	config := rest.CopyConfig(r.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfigOrDie(config)
}

func (r *rig) startWatch() *watch {
	factory := informers.NewSharedInformerFactory(r.protobufClient(), 0)
	nodes, pods := factory.Core().V1().Nodes().Informer(), factory.Core().V1().Pods().Informer()
	w := &watch{nodes: nodes.GetStore(), pods: pods.GetStore(), tainted: map[string]time.Time{}, started: map[types.UID]time.Time{}}
	_, err := nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: w.see, UpdateFunc: func(_, node any) { w.see(node) }})
	r.must(err)
	_, err = pods.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { w.seePod(pod.(*corev1.Pod)) }})
	r.must(err)
	factory.StartWithContext(r.ctx)
	r.must(factory.WaitForCacheSyncWithContext(r.ctx).AsError())
	return w
}

func (w *watch) see(object any) {
	node := object.(*corev1.Node)
	tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudproviderapi.TaintExternalCloudProvider })
	w.mu.Lock()
	defer w.mu.Unlock()
	switch since, waiting := w.tainted[node.Name]; {
	case tainted && !waiting:
		w.tainted[node.Name] = time.Now()
	case !tainted && waiting:
		w.waits = append(w.waits, time.Since(since))
		delete(w.tainted, node.Name)
	}
}

func (w *watch) seePod(pod *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, seen := w.started[pod.UID]; !seen && pod.Status.Phase == corev1.PodRunning {
		w.started[pod.UID] = time.Now()
	}
}

// startTimes are when the pods began to run, in order.
func (w *watch) startTimes() []time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.started), time.Time.Compare)
}

// requested is the vCPUs and bytes of memory that the running pods ask for.
func (w *watch) requested() (cpus, memory float64) {
	for _, object := range w.pods.List() {
		if pod := object.(*corev1.Pod); pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			requests := pod.Spec.Containers[0].Resources.Requests
			cpus, memory = cpus+requests.Cpu().AsApproximateFloat64(), memory+requests.Memory().AsApproximateFloat64()
		}
	}
	return cpus, memory
}

// initTimes are how long each Node waited for the CCM.
func (w *watch) initTimes() []time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.waits)
}

func (w *watch) nodeCount() int { return len(w.nodes.ListKeys()) }

func (w *watch) allNodesLabelled(key string) bool {
	return !slices.ContainsFunc(w.nodes.List(), func(node any) bool { return node.(*corev1.Node).Labels[key] == "" })
}

func (w *watch) runningPods() (count int) {
	for _, pod := range w.pods.List() {
		if pod.(*corev1.Pod).Status.Phase == corev1.PodRunning {
			count++
		}
	}
	return count
}
