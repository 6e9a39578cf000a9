package faulttest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/capacitybuffer"
	"sigs.k8s.io/karpenter/pkg/controllers/dynamicresources/deviceallocation"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/launchloop"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/registration"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// This file runs Karpenter's own provisioner over the provider, and plays the kubelets and the scheduler.

const roundTime = 10 * time.Second

// surprise is how an image's nodes differ from what the NodeClass leads one to expect.
type surprise struct {
	reserved, capacity corev1.ResourceList
	taint              string
	// staticCPU is asked for by a static pod, and daemonCPU by a DaemonSet that selects a label of the image's.
	staticCPU, daemonCPU string
	// hostPort is taken by a static pod.
	hostPort int32
	// unplanned is what a claim lacks until its node has joined.
	unplanned corev1.ResourceList
}

// planning is a cluster with one NodePool.
type planning struct {
	*oxidetest.Env
	t        *testing.T
	ctx      context.Context
	kube     client.Client
	events   *kubetest.Recorder
	class    *v1alpha1.OxideNodeClass
	pool     *karpv1.NodePool
	provider *cloudprovider.CloudProvider
	image    surprise
	// bootRounds is how long a node takes to join.
	bootRounds int

	state       *state.Cluster
	provisioner *provisioning.Provisioner
	buffers     *capacitybuffer.Controller
	reporter    *launchloop.Controller
	learner     *registration.Controller

	made int
	pods []*corev1.Pod
	// buffer is nil until one is added.
	buffer *buffers.CapacityBuffer
	nodes  []*plannedNode
	// inVain counts, for each pod, the nodes that were launched for it and could never have taken it. Those that
	// booted side by side count once, because none of them could have taught anything about the others.
	inVain     map[string]int
	lastInVain map[string]time.Time
}

type plannedNode struct {
	claim    *karpv1.NodeClaim
	node     *corev1.Node
	age      int
	launched []*corev1.Pod
	// room is what the image leaves, and left what the workloads leave of that.
	room, left corev1.ResourceList
	workloads  int
}

func newPlanning(t *testing.T, catalogue *instancetype.Catalogue, image surprise, bootRounds int) *planning {
	p := &planning{t: t, image: image, bootRounds: bootRounds, events: &kubetest.Recorder{}, inVain: map[string]int{}, lastInVain: map[string]time.Time{}}
	p.Env = oxidetest.New(t, func(c *rack.Config) { c.Quota.CPUs = 1000 })
	p.ctx = options.ToContext(logr.NewContext(t.Context(), logr.Discard()), &options.Options{IgnoreDRARequests: true, CPURequests: 1000})
	p.class = &v1alpha1.OxideNodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default", UID: "class", Generation: 1}}
	p.class.Spec.BootDisk.Size = resource.MustParse("40Gi")
	p.class.Status.Image = &v1alpha1.ResolvedImage{ID: p.Rack.State().Images[0].ID}
	p.class.Status.Subnets = []v1alpha1.ResolvedSubnet{{ID: "subnet", VPC: "default", Name: "default"}}
	for _, condition := range p.class.StatusConditions().List() {
		p.class.StatusConditions().SetTrue(condition.Type)
	}
	p.pool = &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", UID: "pool"}}
	p.pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: p.class.Name}
	for _, condition := range p.pool.StatusConditions().List() {
		p.pool.StatusConditions().SetTrue(condition.Type)
	}
	p.kube = fake.NewClientBuilder().WithObjectTracker(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())).
		WithStatusSubresource(p.class, &buffers.CapacityBuffer{}).WithObjects(p.class, p.pool).WithInterceptorFuncs(interceptor.Funcs{Create: p.name}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Node{}, "spec.providerID", func(o client.Object) []string { return []string{o.(*corev1.Node).Spec.ProviderID} }).Build()
	if image.daemonCPU != "" {
		daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "agent"}}
		daemonSet.Spec.Template.Spec = podSpec(cpu(image.daemonCPU), 0)
		daemonSet.Spec.Template.Spec.NodeSelector = map[string]string{"example.com/image": "odd"}
		p.must(p.kube.Create(p.ctx, daemonSet))
	}
	p.provider = cloudprovider.New(cloudprovider.Config{
		Settings: instance.DefaultSettings(), Kube: p.kube, Inventory: p.Inventory, Catalogue: catalogue,
		UserData: fixedUserData{}, Recorder: p.events, Clock: p.Clock, ClusterID: clusterID,
	})
	p.learner = registration.NewController(registration.Config{Kube: p.kube, Recorder: p.events, Clock: p.Clock})
	p.restart()
	return p
}

// name gives objects the names and UIDs that the API server would, in order.
func (p *planning) name(ctx context.Context, kube client.WithWatch, object client.Object, opts ...client.CreateOption) error {
	if p.made++; object.GetName() == "" {
		object.SetName(fmt.Sprintf("%s%03d", object.GetGenerateName(), p.made))
	}
	object.SetUID(types.UID(fmt.Sprint("uid-", p.made)))
	object.SetCreationTimestamp(metav1.NewTime(p.Clock.Now()))
	return kube.Create(ctx, object, opts...)
}

// restart forgets what a process does.
func (p *planning) restart() {
	p.state = state.NewCluster(p.Clock, p.kube, p.provider)
	guard := launchloop.NewGuard(p.kube, p.state, p.Clock, nil)
	p.reporter = launchloop.NewController(launchloop.Config{Guard: guard, Kube: p.kube, Live: p.kube, Recorder: p.events})
	kube := corepatch.WithholdPods(corepatch.CountDaemonSets(p.kube, p.state), guard)
	virtual := virtualpods.NewVirtualPodCache(kube)
	p.provisioner = provisioning.NewProvisioner(kube, &kubetest.Recorder{}, p.provider, p.state, p.Clock, deviceallocation.NewController(kube), virtual)
	p.buffers = capacitybuffer.NewController(kube, p.provisioner, virtual)
	for _, n := range p.nodes {
		p.sync(n)
	}
	p.must(p.reporter.Report(p.ctx))
}

func (p *planning) must(err error) {
	p.t.Helper()
	oxidetest.Must(p.t, err)
}

func (p *planning) sync(n *plannedNode) {
	p.state.UpdateNodeClaim(n.claim.DeepCopy())
	if n.node != nil {
		p.must(p.state.UpdateNode(p.ctx, n.node.DeepCopy()))
	}
}

func cpu(amount string) corev1.ResourceList { return amounts(corev1.ResourceCPU, amount) }

func amounts(name corev1.ResourceName, amount string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(amount)}
}

func podSpec(requests corev1.ResourceList, hostPort int32) corev1.PodSpec {
	container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: requests}}
	if hostPort != 0 {
		container.Ports = []corev1.ContainerPort{{HostPort: hostPort, Protocol: corev1.ProtocolTCP}}
	}
	return corev1.PodSpec{Containers: []corev1.Container{container}}
}

func (p *planning) addPod(spec corev1.PodSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "pod-"}, Spec: spec}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	p.must(p.kube.Create(p.ctx, pod))
	p.pods = append(p.pods, pod)
	return pod
}

func (p *planning) addBuffer(spec corev1.PodSpec, replicas int32) {
	options.FromContext(p.ctx).FeatureGates.CapacityBuffer = true
	name := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "spare"}
	p.buffer = &buffers.CapacityBuffer{ObjectMeta: name, Spec: buffers.CapacityBufferSpec{PodTemplateRef: &buffers.LocalObjectRef{Name: name.Name}, Replicas: &replicas}}
	p.must(p.kube.Create(p.ctx, &corev1.PodTemplate{ObjectMeta: name, Template: corev1.PodTemplateSpec{Spec: spec}}))
	p.must(p.kube.Create(p.ctx, p.buffer))
}

// run lets nodes join, binds the pods that fit, newest first, and plans for the others.
func (p *planning) run(d time.Duration) {
	for range d / roundTime {
		p.Clock.Step(roundTime)
		for _, n := range p.nodes {
			if n.age++; n.age == p.bootRounds {
				p.join(n)
			}
		}
		for _, pod := range slices.Backward(p.pods) {
			p.bind(pod)
		}
		if p.buffer != nil {
			_, err := p.buffers.Reconcile(p.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(p.buffer)})
			p.must(err)
		}
		p.plan()
		p.must(p.reporter.Report(p.ctx))
	}
}

func (p *planning) plan() {
	ctx := injection.WithControllerName(p.ctx, p.provisioner.Name())
	results, err := p.provisioner.Schedule(ctx)
	p.must(err)
	for _, planned := range results.NewNodeClaims {
		name, err := p.provisioner.Create(ctx, planned)
		p.must(err)
		n := &plannedNode{claim: &karpv1.NodeClaim{}, launched: planned.Pods}
		p.must(p.kube.Get(ctx, client.ObjectKey{Name: name}, n.claim))
		created, err := p.provider.Create(ctx, n.claim)
		p.must(err)
		lifecycle.PopulateNodeClaimDetails(n.claim, created).StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
		n.claim.Status.Allocatable = resources.Subtract(n.claim.Status.Allocatable, p.image.unplanned)
		p.nodes = append(p.nodes, n)
		p.sync(n)
	}
}

func (p *planning) join(n *plannedNode) {
	shape, err := instancetype.ParseShape(n.claim.Labels[corev1.LabelInstanceTypeStable])
	p.must(err)
	actual := instancetype.New(p.class, shape, nil)
	maps.Copy(actual.Capacity, p.image.capacity)
	n.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.claim.Name, Labels: maps.Clone(n.claim.Labels)}}
	maps.Copy(n.node.Labels, map[string]string{karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true", "example.com/image": "odd"})
	n.node.Spec.ProviderID = n.claim.Status.ProviderID
	n.node.Status.Capacity, n.node.Status.Allocatable = actual.Capacity, resources.Subtract(actual.Allocatable(), p.image.reserved)
	if p.image.taint != "" {
		n.node.Spec.Taints = []corev1.Taint{{Key: p.image.taint, Effect: corev1.TaintEffectNoSchedule}}
	}
	p.must(p.kube.Create(p.ctx, n.node))
	n.room = n.node.Status.Allocatable
	if p.image.staticCPU != "" {
		p.addDaemon(n, metav1.OwnerReference{APIVersion: "v1", Kind: "Node"}, podSpec(cpu(p.image.staticCPU), p.image.hostPort))
	}
	if p.image.daemonCPU != "" {
		p.addDaemon(n, metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet"}, podSpec(cpu(p.image.daemonCPU), 0))
	}
	n.left = n.room
	n.claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	p.sync(n)
	_, err = p.learner.Reconcile(p.ctx, n.claim)
	p.must(err)
	for _, pod := range n.launched {
		if !p.takes(n, n.room, pod) && !n.claim.CreationTimestamp.Time.Before(p.lastInVain[pod.Name]) {
			p.inVain[pod.Name]++
			p.lastInVain[pod.Name] = p.Clock.Now().Truncate(time.Second)
		}
	}
}

var daemons = &metav1.LabelSelector{MatchLabels: map[string]string{"daemon": "yes"}}

func (p *planning) addDaemon(n *plannedNode, owner metav1.OwnerReference, spec corev1.PodSpec) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "daemon-", OwnerReferences: []metav1.OwnerReference{owner}}, Spec: spec}
	pod.Labels = daemons.MatchLabels
	if pod.Spec.NodeName = n.node.Name; owner.Kind == "Node" {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	}
	p.must(p.kube.Create(p.ctx, pod))
	n.room = resources.Subtract(n.room, resources.RequestsForPods(pod))
}

func (p *planning) takes(n *plannedNode, room corev1.ResourceList, pod *corev1.Pod) bool {
	return n.node != nil && resources.Fits(resources.RequestsForPods(pod), room) && scheduling.Taints(n.node.Spec.Taints).ToleratesPod(pod) == nil &&
		scheduling.NewLabelRequirements(n.node.Labels).IsCompatible(scheduling.NewPodRequirements(pod)) &&
		!clashesWithDaemons(pod)
}

// clashesWithDaemons can be this simple, because no pod has any of these for another purpose.
func clashesWithDaemons(pod *corev1.Pod) bool {
	return len(pod.Spec.Containers[0].Ports)+len(pod.Spec.TopologySpreadConstraints) > 0 || pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAntiAffinity != nil
}

func (p *planning) bind(pod *corev1.Pod) {
	i := slices.IndexFunc(p.nodes, func(n *plannedNode) bool { return pod.Spec.NodeName == "" && p.takes(n, n.left, pod) })
	if i < 0 {
		return
	}
	n := p.nodes[i]
	pod.Spec.NodeName, n.left = n.node.Name, resources.Subtract(n.left, resources.RequestsForPods(pod))
	n.workloads++
	p.must(p.kube.Update(p.ctx, pod))
	p.must(p.state.UpdatePod(p.ctx, pod.DeepCopy()))
}

// remove takes away a node that has no workload, as consolidation does, or a failure before it has joined.
func (p *planning) remove(n *plannedNode) {
	if n.workloads > 0 {
		return
	}
	p.nodes = slices.DeleteFunc(p.nodes, func(other *plannedNode) bool { return other == n })
	p.state.DeleteNodeClaim(n.claim.Name)
	if n.node != nil {
		p.state.DeleteNode(n.node.Name)
	}
}

func (p *planning) halts() []halt.Halt {
	record := halt.Record(nil)
	p.must(client.IgnoreNotFound(p.kube.Get(p.ctx, client.ObjectKeyFromObject(record), record)))
	halts, err := halt.Parse(record)
	p.must(err)
	return halts
}
