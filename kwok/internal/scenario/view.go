package scenario

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// view is the cluster and the rack at one moment. Its objects belong to the cache and must not be changed.
type view struct {
	pods         corev1.PodList
	nodes        corev1.NodeList
	services     corev1.ServiceList
	volumeClaims corev1.PersistentVolumeClaimList
	volumes      corev1.PersistentVolumeList
	deployments  appsv1.DeploymentList
	replicaSets  appsv1.ReplicaSetList
	statefulSets appsv1.StatefulSetList
	daemonSets   appsv1.DaemonSetList
	jobs         batchv1.JobList
	nodeClaims   karpv1.NodeClaimList
	nodeClasses  v1alpha1.OxideNodeClassList
	rack         rack.State
	// wantedImages holds, by NodeClass, the ID of the image that a step last chose.
	wantedImages map[string]string
}

func startCache(ctx context.Context, c *cluster.Cluster) (cache.Cache, error) {
	objects, err := cache.New(c.Config, cache.Options{
		Scheme: c.Client.Scheme(), DefaultUnsafeDisableDeepCopy: new(true), DefaultTransform: cache.TransformStripManagedFields(),
	})
	if err != nil {
		return nil, err
	}
	go func() { _ = objects.Start(ctx) }() // It fails only if it was started before.
	if !objects.WaitForCacheSync(ctx) {
		return nil, context.Cause(ctx)
	}
	return objects, nil
}

func takeView(ctx context.Context, objects client.Reader, r *rack.Rack) (*view, error) {
	v := &view{}
	var errs []error
	for _, list := range []client.ObjectList{
		&v.pods, &v.nodes, &v.services, &v.volumeClaims, &v.volumes, &v.nodeClaims, &v.nodeClasses,
		&v.deployments, &v.replicaSets, &v.statefulSets, &v.daemonSets, &v.jobs,
	} {
		errs = append(errs, objects.List(ctx, list))
	}
	v.rack = r.State()
	return v, errors.Join(errs...)
}

// liveInstances returns, by ID, the instances whose guest is really up. Kubernetes learns of a death much later.
func (v *view) liveInstances() map[string]rack.Instance {
	live := map[string]rack.Instance{}
	for _, instance := range v.rack.Instances {
		if instance.BootID != "" && !instance.Silent {
			live[instance.ID] = instance
		}
	}
	return live
}

// liveNodes returns the Nodes of live instances, by name.
func (v *view) liveNodes() map[string]*corev1.Node {
	instances, live := v.liveInstances(), map[string]*corev1.Node{}
	for i, node := range v.nodes.Items {
		if _, ok := instances[instanceID(&node)]; ok {
			live[node.Name] = &v.nodes.Items[i]
		}
	}
	return live
}

func (v *view) readyNodes() int {
	ready := 0
	for _, node := range v.liveNodes() {
		if isReady(node) {
			ready++
		}
	}
	return ready
}

var notReadyTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeOutOfService,
	cloudproviderapi.TaintExternalCloudProvider, cloudproviderapi.TaintNodeShutdown, karpv1.UnregisteredTaintKey,
}

func isReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return slices.Contains(notReadyTaints, taint.Key) })
}

func (v *view) figures(pods podSummary) report.Figures {
	gib := func(size rack.Bytes) float64 { return float64(size) / float64(rack.GiB) }
	quota, used, others := v.rack.Quota, v.rack.Used, v.rack.OtherUsage
	figures := report.Figures{
		PodsRunning: pods.running, Nodes: len(v.rack.Instances), NodesReady: v.readyNodes(), NodesOutdated: v.outdatedNodes(),
		CPUs: report.Usage{
			Quota: float64(quota.CPUs), Others: float64(others.CPUs), Used: float64(used.CPUs - others.CPUs),
			Requested: float64(pods.requests.Cpu().MilliValue()) / 1000,
		},
		Memory: report.Usage{
			Quota: gib(quota.Memory), Others: gib(others.Memory), Used: gib(used.Memory - others.Memory),
			Requested: gib(rack.Bytes(pods.requests.Memory().Value())),
		},
		Storage: report.Usage{Quota: gib(quota.Storage), Others: gib(others.Storage), Used: gib(used.Storage - others.Storage)},
	}
	for _, w := range pods.waiting {
		figures.PodsWaiting += w.count
	}
	return figures
}

// outdatedNodes also asks the rack, since Karpenter marks nothing as drifted while a new image is unusable.
func (v *view) outdatedNodes() int {
	images := map[string]string{}
	for _, instance := range v.rack.Instances {
		images["oxide://"+instance.ID] = instance.Image.ID
	}
	outdated := 0
	for _, claim := range v.nodeClaims.Items {
		image, wanted := images[claim.Status.ProviderID], v.wantedImages[claim.Spec.NodeClassRef.Name]
		if isDrifted(claim) || (image != "" && wanted != "" && image != wanted) {
			outdated++
		}
	}
	return outdated
}

// isDrifted reads the conditions itself, because the claim's own accessor writes to it.
func isDrifted(claim karpv1.NodeClaim) bool {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == karpv1.ConditionTypeDrifted {
			return condition.Status == metav1.ConditionTrue
		}
	}
	return false
}

// changing reports whether a Deployment's change is yet to be acted on, or Karpenter has begun to take a node away.
func (v *view) changing() bool {
	unseen := func(d appsv1.Deployment) bool { return d.Status.ObservedGeneration < d.Generation }
	return slices.ContainsFunc(v.deployments.Items, unseen) || slices.ContainsFunc(v.nodes.Items, func(node corev1.Node) bool {
		return node.DeletionTimestamp != nil ||
			slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.DisruptedTaintKey })
	})
}
