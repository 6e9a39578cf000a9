package corepatch

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/dynamicresources/deviceallocation"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/cost"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// core runs Karpenter's own controllers over the provider, on a simulated rack with one NodeClass and one NodePool.
type core struct {
	*oxidetest.Env
	t        *testing.T
	ctx      context.Context
	kube     client.WithWatch
	provider *cloudprovider.CloudProvider
	cluster  *state.Cluster
	class    *v1alpha1.OxideNodeClass
	pool     *karpv1.NodePool
	claims   int
}

type noUserData struct{}

func (noUserData) UserData(context.Context, *v1alpha1.OxideNodeClass, *karpv1.NodeClaim, bootstrap.Node) ([]byte, error) {
	return nil, nil
}

// newClient returns a fake client with the indexes that Karpenter's controllers use.
func newClient(objects ...client.Object) client.WithWatch {
	return fake.NewClientBuilder().
		WithObjectTracker(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())).
		WithStatusSubresource(&karpv1.NodeClaim{}, &buffers.CapacityBuffer{}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Pod{}, TopologyIndex, TopologyValues).
		WithIndex(&corev1.Node{}, "spec.providerID", func(o client.Object) []string { return []string{o.(*corev1.Node).Spec.ProviderID} }).
		WithIndex(&karpv1.NodeClaim{}, "status.providerID", func(o client.Object) []string { return []string{o.(*karpv1.NodeClaim).Status.ProviderID} }).
		WithIndex(&storagev1.VolumeAttachment{}, "spec.nodeName", func(client.Object) []string { return nil }).
		WithObjects(objects...).Build()
}

func newCore(t *testing.T, quotaCPUs int, reserved bool) *core {
	c := &core{Env: oxidetest.New(t, func(c *rack.Config) { c.Quota.CPUs = quotaCPUs }), t: t}
	c.ctx = options.ToContext(t.Context(), &options.Options{
		IgnoreDRARequests: true, CPURequests: 1000,
		FeatureGates: options.FeatureGates{ReservedCapacity: true, NodeRepair: true, TerminateFirstDrift: true, TerminateFirstRepair: true},
	})
	c.class = &v1alpha1.OxideNodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "default", Generation: 1},
		Spec:       v1alpha1.OxideNodeClassSpec{BootDisk: v1alpha1.BootDisk{Size: resource.MustParse("40Gi")}, ReservedCapacity: reserved},
		Status: v1alpha1.OxideNodeClassStatus{
			Image:   &v1alpha1.ResolvedImage{ID: c.Rack.State().Images[0].ID},
			Subnets: []v1alpha1.ResolvedSubnet{{ID: "subnet", VPC: "default", Name: "default"}},
		},
	}
	for _, condition := range c.class.StatusConditions().List() {
		c.class.StatusConditions().SetTrue(condition.Type)
	}
	c.pool = &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default", UID: "pool"}}
	c.pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: c.class.Name}
	c.pool.Spec.Disruption = karpv1.Disruption{
		ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, ConsolidateAfter: karpv1.MustParseNillableDuration("0s"),
		Budgets: []karpv1.Budget{{Nodes: "100%"}},
	}
	for _, condition := range c.pool.StatusConditions().List() {
		c.pool.StatusConditions().SetTrue(condition.Type)
	}
	c.kube = newClient(c.class, c.pool)
	catalogue, err := instancetype.Load(instancetype.Settings{})
	must(t, err)
	c.provider = cloudprovider.New(cloudprovider.Config{
		Settings: instance.DefaultSettings(), Kube: c.kube, Inventory: c.Inventory, Catalogue: catalogue,
		UserData: noUserData{}, Recorder: &kubetest.Recorder{}, Clock: c.Clock, ClusterID: "ours",
	})
	repair, err := health.NewRepairPolicyMatcher(c.ctx, c.provider)
	must(t, err)
	c.cluster = state.NewCluster(c.Clock, c.kube, c.provider, state.WithRepairPolicyMatcher(repair))
	return c
}

func requirement(key string, values ...string) []karpv1.NodeSelectorRequirementWithMinValues {
	return []karpv1.NodeSelectorRequirementWithMinValues{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
}

func (c *core) claim(requirements []karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodeClaim {
	c.claims++
	name := fmt.Sprint("claim-", c.claims)
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(c.Clock.Now()),
			Labels: map[string]string{karpv1.NodePoolLabelKey: c.pool.Name, karpv1.NodeClassLabelKey(c.pool.Spec.Template.Spec.NodeClassRef.GroupKind()): c.class.Name},
		},
		Spec: karpv1.NodeClaimSpec{NodeClassRef: c.pool.Spec.Template.Spec.NodeClassRef, Requirements: requirements},
	}
}

func nodeOf(claim *karpv1.NodeClaim) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: maps.Clone(claim.Labels)},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
		Status: corev1.NodeStatus{
			Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// addNode launches a node that has joined and runs one pod, and whose claim has the given conditions.
func (c *core) addNode(instanceType, podCPUs string, conditions ...string) (*karpv1.NodeClaim, *corev1.Node) {
	claim := c.claim(requirement(corev1.LabelInstanceTypeStable, instanceType))
	created, err := c.provider.Create(c.ctx, claim)
	must(c.t, err)
	lifecycle.PopulateNodeClaimDetails(claim, created).Status.NodeName = claim.Name
	for _, condition := range append(conditions, karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized) {
		claim.StatusConditions().SetTrue(condition)
	}
	node := nodeOf(claim)
	node.Labels[karpv1.NodeRegisteredLabelKey], node.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
	must(c.t, c.kube.Create(c.ctx, claim))
	must(c.t, c.kube.Create(c.ctx, node))
	c.addPod("on-"+node.Name, node.Name, podCPUs)
	return claim, node
}

// addPod adds a pod, which is pending if it has no node.
func (c *core) addPod(name, node, cpus string) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpus)}},
		}}},
	}
	if node == "" {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	}
	must(c.t, c.kube.Create(c.ctx, pod))
}

// later lets time pass, and brings the quota and Karpenter's state up to date as the program does.
func (c *core) later(d time.Duration) {
	c.Clock.Step(d)
	c.provider.Quota.Poll(c.ctx)
	var claims karpv1.NodeClaimList
	must(c.t, c.kube.List(c.ctx, &claims))
	for i := range claims.Items {
		node := &corev1.Node{}
		must(c.t, c.kube.Get(c.ctx, client.ObjectKey{Name: claims.Items[i].Status.NodeName}, node))
		c.cluster.UpdateNodeClaim(&claims.Items[i])
		must(c.t, c.cluster.UpdateNode(c.ctx, node))
	}
}

func (c *core) provisioner(kube client.Client) *provisioning.Provisioner {
	return provisioning.NewProvisioner(kube, &kubetest.Recorder{}, c.provider, c.cluster, c.Clock,
		deviceallocation.NewController(kube), virtualpods.NewVirtualPodCache(kube))
}

// provision runs one round of the provisioner, and returns the claims that it made. It removes them again.
func (c *core) provision(kube client.Client) (claims []karpv1.NodeClaim) {
	c.later(time.Minute)
	ctx, provisioner := injection.WithControllerName(c.ctx, provisioningController), c.provisioner(kube)
	results, err := provisioner.Schedule(ctx)
	must(c.t, err)
	for _, planned := range results.NewNodeClaims {
		name, err := provisioner.Create(ctx, planned)
		must(c.t, err)
		claim := &karpv1.NodeClaim{}
		must(c.t, c.kube.Get(ctx, client.ObjectKey{Name: name}, claim))
		claims = append(claims, *claim)
		must(c.t, c.kube.Delete(ctx, claim))
		c.cluster.DeleteNodeClaim(name)
	}
	return claims
}

// decide runs one pass of the disruption controller, and returns what it would do.
func (c *core) decide(kube client.Client) (commands []disruption.Command) {
	c.later(time.Minute)
	events, provisioner := &kubetest.Recorder{}, c.provisioner(kube)
	queue := disruption.NewQueue(kube, events, c.cluster, c.Clock, provisioner)
	consolidation := disruption.MakeConsolidation(c.Clock, c.cluster, kube, provisioner, c.provider, events, queue)
	controller := disruption.NewController(c.ctx, c.Clock, kube, provisioner, c.provider, events, c.cluster, queue,
		cost.NewClusterCost(c.ctx, c.provider, kube), disruption.WithMethods(
			dryRun{disruption.NewRepair(consolidation), &commands},
			dryRun{disruption.NewStaticDrift(c.cluster, provisioner, c.provider, events), &commands},
			dryRun{disruption.NewDrift(kube, c.cluster, provisioner, events, c.Clock), &commands},
			dryRun{disruption.NewSingleNodeConsolidation(consolidation, disruption.WithValidator(noWait{})), &commands},
		))
	_, err := controller.Reconcile(c.ctx)
	must(c.t, err)
	return commands
}

// removesFirst reports whether the disruption controller would remove a node before it launches the replacement.
func (c *core) removesFirst(kube client.Client) bool {
	commands := c.decide(kube)
	return len(commands) == 1 && commands[0].TerminateFirstReason != ""
}

// dryRun keeps a method's commands from being carried out.
type dryRun struct {
	disruption.Method
	commands *[]disruption.Command
}

func (d dryRun) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	commands, err := d.Method.ComputeCommands(ctx, budgets, candidates...)
	*d.commands = append(*d.commands, commands...)
	return nil, err
}

type noWait struct{}

func (noWait) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

// wantPatchToMatter takes whether Karpenter did the right thing, without a patch and with it.
func wantPatchToMatter(t *testing.T, without, with bool) {
	t.Helper()
	if without {
		t.Error("Karpenter does the right thing by itself: delete the patch")
	}
	if !with {
		t.Error("the patch misses")
	}
}
