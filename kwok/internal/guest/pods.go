package guest

import (
	"context"
	_ "embed"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/kwok/pkg/apis/internalversion"
	"sigs.k8s.io/kwok/pkg/apis/v1alpha1"
	"sigs.k8s.io/kwok/pkg/config/resources"
	"sigs.k8s.io/kwok/pkg/kwok/controllers"
	kwoklog "sigs.k8s.io/kwok/pkg/log"
	"sigs.k8s.io/kwok/pkg/utils/gotpl"
	"sigs.k8s.io/kwok/pkg/utils/informer"
	"sigs.k8s.io/kwok/pkg/utils/lifecycle"
	"sigs.k8s.io/yaml"
)

const (
	byNode     = "node"
	podWorkers = 8
	// A pod whose stageLabel is "unhealthy" runs but is not ready.
	stageLabel = "kwok.x-k8s.io/stage"
)

//go:embed stages.yaml
var stagesYAML string

// podRunner feeds KWOK the pods that need something done, on the nodes whose kubelet is up.
// KWOK's own controller would choose nodes by a label, which no real Node has.
type podRunner struct {
	guests *guests
	pods   cache.Indexer
	events chan informer.Event[*corev1.Pod]
	done   <-chan struct{}
	exits  *podExits
	mounts *mounts

	mu             sync.Mutex
	lastV4, lastV6 netip.Addr
	// podIPs lets a stage be played twice for one pod.
	podIPs map[types.UID]ipList
}

func startPods(ctx context.Context, all *guests, pods cache.SharedIndexInformer) (*podRunner, error) {
	r := &podRunner{
		guests: all, pods: pods.GetIndexer(), events: make(chan informer.Event[*corev1.Pod]), done: ctx.Done(),
		lastV4: netip.MustParseAddr("10.128.0.0"), lastV6: netip.MustParseAddr("fd00:10:128::"), podIPs: map[types.UID]ipList{},
	}
	r.exits = startPodExits(ctx, all.admin, r.pods, func(node string) bool { return all.kubelet(node) != nil })
	r.mounts = startMounts(ctx, all.admin, r.pods, all.kubelet, r.offer)
	stages, err := loadStages()
	if err != nil {
		return nil, fmt.Errorf("loading pod stages: %w", err)
	}
	controller, err := controllers.NewPodController(controllers.PodControllerConfig{
		TypedClient:          all.admin,
		Lifecycle:            resources.NewStaticGetter(stages),
		PlayStageParallelism: podWorkers,
		NodeGetFunc:          func(node string) (*controllers.NodeInfo, bool) { return nil, all.kubelet(node) != nil },
		FuncMap: gotpl.FuncMap{
			"HostIPs": r.hostIPs,
			"PodIPs":  r.assignIPs,
			"Problem": runTimeProblem,
			"Healthy": func(labels map[string]any) bool { return labels[stageLabel] != "unhealthy" },
		},
	})
	if err != nil {
		return nil, err
	}
	if err := r.watch(pods); err != nil {
		return nil, err
	}
	return r, controller.Start(kwoklog.NewContext(ctx, kwoklog.NewLogger(all.Log, kwoklog.LevelWarn)), r.events)
}

func loadStages() (lifecycle.Lifecycle, error) {
	var stages []*internalversion.Stage
	for document := range strings.SplitSeq(stagesYAML, "\n---\n") {
		var stage v1alpha1.Stage
		if err := yaml.UnmarshalStrict([]byte(document), &stage); err != nil {
			return nil, err
		}
		v1alpha1.SetObjectDefaults_Stage(&stage)
		converted, err := internalversion.ConvertToInternalStage(&stage)
		if err != nil {
			return nil, err
		}
		stages = append(stages, converted)
	}
	return lifecycle.NewLifecycle(stages)
}

func (r *podRunner) watch(pods cache.SharedIndexInformer) error {
	err := pods.AddIndexers(cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{object.(*corev1.Pod).Spec.NodeName}, nil
	}})
	if err != nil {
		return err
	}
	_, err = pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    r.offer,
		UpdateFunc: func(_, object any) { r.offer(object) },
		DeleteFunc: func(object any) {
			if pod, ok := object.(*corev1.Pod); ok {
				r.send(informer.Deleted, pod)
				r.forgetIPs(pod.UID)
				r.mounts.forget(pod.UID)
			}
		},
	})
	return err
}

// resync catches up with what happened to a node's pods while its kubelet was away.
func (r *podRunner) resync(node string) {
	pods, _ := r.pods.ByIndex(byNode, node) // Fails only for an unknown index.
	for _, pod := range pods {
		r.offer(pod)
	}
}

func (r *podRunner) offer(object any) {
	pod := object.(*corev1.Pod)
	if pod.Spec.NodeName == "" || r.mounts.holds(pod) {
		return
	}
	r.exits.schedule(pod)
	if needsKubelet(pod) {
		r.send(informer.Modified, pod)
	}
}

func (r *podRunner) send(kind informer.EventType, pod *corev1.Pod) {
	select {
	case r.events <- informer.Event[*corev1.Pod]{Type: kind, Object: pod}:
	case <-r.done:
	}
}

// needsKubelet spares KWOK most events, each of which it would turn into JSON to match.
func needsKubelet(pod *corev1.Pod) bool {
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		return *grace > 0
	}
	if pod.Status.Phase != corev1.PodRunning {
		return pod.Status.Phase == corev1.PodPending
	}
	ready := false
	for _, condition := range pod.Status.Conditions {
		ready = ready || condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	}
	return ready != (pod.Labels[stageLabel] != "unhealthy")
}

// workOff handles a queue's pods until the context ends. One that fails is tried again.
func workOff(ctx context.Context, queue workqueue.TypedRateLimitingInterface[cache.ObjectName], handle func(context.Context, cache.ObjectName) error) {
	context.AfterFunc(ctx, queue.ShutDown)
	for range podWorkers {
		go func() {
			for name, shutDown := queue.Get(); !shutDown; name, shutDown = queue.Get() {
				if err := handle(ctx, name); err != nil {
					queue.AddRateLimited(name)
				} else {
					queue.Forget(name)
				}
				queue.Done(name)
			}
		}()
	}
}
