package cloudprovider_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

const clusterID = "ours"

// fixture is a provider on a simulated rack, with one NodeClass and one NodePool.
type fixture struct {
	*oxidetest.Env
	t        testing.TB
	ctx      context.Context
	config   cloudprovider.Config
	provider *cloudprovider.CloudProvider
	events   *kubetest.Recorder
	class    *v1alpha1.OxideNodeClass
	pool     *karpv1.NodePool
	claims   int
}

// plainUserData spells out what the bootstrap is told.
type plainUserData struct{}

func (plainUserData) UserData(_ context.Context, _ *v1alpha1.OxideNodeClass, _ *karpv1.NodeClaim, node bootstrap.Node) ([]byte, error) {
	return fmt.Append(nil, node.Name, node.Labels, node.DiskSerials), nil
}

func newFixture(t testing.TB, changes ...func(*rack.Config)) *fixture {
	t.Helper()
	f := &fixture{Env: oxidetest.New(t, changes...), t: t, ctx: t.Context(), events: &kubetest.Recorder{}}
	image := f.Rack.State().Images[0]
	f.class = &v1alpha1.OxideNodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "default", UID: "class"},
		Spec:       v1alpha1.OxideNodeClassSpec{BootDisk: v1alpha1.BootDisk{Size: resource.MustParse("40Gi")}},
		Status: v1alpha1.OxideNodeClassStatus{
			Image:   &v1alpha1.ResolvedImage{ID: image.ID, Name: image.Name},
			Subnets: []v1alpha1.ResolvedSubnet{subnet("default")},
		},
	}
	f.pool = newPool("default")
	f.config = cloudprovider.Config{
		Settings: instance.DefaultSettings(), Kube: kubetest.NewClient(f.class), UserData: plainUserData{},
		Recorder: f.events, Clock: f.Clock, ClusterID: clusterID,
	}
	f.editClass(func(*v1alpha1.OxideNodeClass) {})
	f.limitSize("")
	return f
}

func subnet(name string) v1alpha1.ResolvedSubnet {
	return v1alpha1.ResolvedSubnet{ID: "id-" + name, VPC: "default", Name: name}
}

func newPool(name string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)}}
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: "default"}
	return pool
}

func cpuQuota(cpus int) func(*rack.Config) { return func(c *rack.Config) { c.Quota.CPUs = cpus } }

func sleds(groups ...rack.SledGroup) func(*rack.Config) {
	return func(c *rack.Config) { c.Sleds = groups }
}

func (f *fixture) must(err error) {
	f.t.Helper()
	oxidetest.Must(f.t, err)
}

// restart replaces the provider with one that remembers nothing.
func (f *fixture) restart() {
	f.Restart(f.t)
	f.config.Inventory = f.Inventory
	f.provider = cloudprovider.New(f.config)
}

func (f *fixture) limitSize(maxSize string) {
	catalogue, err := instancetype.Load(instancetype.Settings{MaxSize: maxSize})
	f.must(err)
	f.config.Catalogue = catalogue
	f.restart()
}

// editClass stores a change as a new generation that has been resolved.
func (f *fixture) editClass(change func(*v1alpha1.OxideNodeClass)) {
	f.t.Helper()
	f.must(f.config.Kube.Get(f.ctx, client.ObjectKeyFromObject(f.class), f.class))
	f.class.Generation++
	for _, condition := range f.class.StatusConditions().List() {
		if condition.Type != status.ConditionReady {
			f.class.StatusConditions().SetTrue(condition.Type)
		}
	}
	change(f.class)
	f.must(f.config.Kube.Update(f.ctx, f.class))
}

// claim is one of the NodePool's, for any of the instance types, or for any at all.
func (f *fixture) claim(instanceTypes ...string) *karpv1.NodeClaim {
	f.claims++
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf("%s-%d", f.pool.Name, f.claims), UID: types.UID(uuid.NewString()),
		CreationTimestamp: metav1.NewTime(f.Clock.Now()),
		Labels:            map[string]string{karpv1.NodePoolLabelKey: f.pool.Name},
		OwnerReferences:   []metav1.OwnerReference{{Kind: "NodePool", Name: f.pool.Name, UID: f.pool.UID}},
	}}
	claim.Spec.NodeClassRef = f.pool.Spec.Template.Spec.NodeClassRef
	if len(instanceTypes) > 0 {
		requiring(claim, corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, instanceTypes...)
	}
	return claim
}

func requiring(claim *karpv1.NodeClaim, key string, operator corev1.NodeSelectorOperator, values ...string) *karpv1.NodeClaim {
	claim.Spec.Requirements = append(claim.Spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: operator, Values: values})
	return claim
}

func markOf(claim *karpv1.NodeClaim) ownership.Mark {
	return ownership.Mark{Cluster: clusterID, Kind: ownership.NodeClaim, Name: claim.Name, UID: claim.UID}
}

// launch creates a claim's instance and stores the claim as Karpenter would.
func (f *fixture) launch(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	f.t.Helper()
	created, err := f.provider.Create(f.ctx, claim)
	f.must(err)
	f.must(f.config.Kube.Create(f.ctx, lifecycle.PopulateNodeClaimDetails(claim, created)))
	return claim
}

// wantRefused requires a launch to fail for good, with an Event of that reason.
func (f *fixture) wantRefused(claim *karpv1.NodeClaim, reason string) {
	f.t.Helper()
	before := len(f.events.Messages(reason))
	if _, err := f.provider.Create(f.ctx, claim); !karpcloud.IsInsufficientCapacityError(err) || len(f.events.Messages(reason)) != before+1 {
		f.t.Fatalf("Create = %v, want a capacity error and a %s Event", err, reason)
	}
}

// wantRetry requires a launch to fail in a way that Karpenter tries again.
func (f *fixture) wantRetry(claim *karpv1.NodeClaim) {
	f.t.Helper()
	if _, err := f.provider.Create(f.ctx, claim); err == nil || karpcloud.IsInsufficientCapacityError(err) || karpcloud.IsNodeClassNotReadyError(err) {
		f.t.Fatalf("Create = %v, want a passing error", err)
	}
}

// deleteStep calls Delete after Karpenter's 5 s, and reports whether the claim could now go.
func (f *fixture) deleteStep(claim *karpv1.NodeClaim) bool {
	f.t.Helper()
	f.Clock.Step(5 * time.Second)
	err := f.provider.Delete(f.ctx, claim)
	f.must(karpcloud.IgnoreNodeClaimNotFoundError(err))
	return err != nil
}

func (f *fixture) remove(claim *karpv1.NodeClaim) {
	f.t.Helper()
	for steps := 0; !f.deleteStep(claim); steps++ {
		if steps > 20 {
			f.t.Fatalf("%s is still there", claim.Name)
		}
	}
	f.must(client.IgnoreNotFound(f.config.Kube.Delete(f.ctx, claim)))
}

func (f *fixture) instanceOf(claim *karpv1.NodeClaim) rack.Instance {
	f.t.Helper()
	found, ok := f.Rack.Instance(markOf(claim).InstanceName())
	if !ok {
		f.t.Fatalf("%s has no instance", claim.Name)
	}
	return found
}

func (f *fixture) wantOnRack(instances, disks int) {
	f.t.Helper()
	state := f.Rack.State()
	want(f.t, "instances and disks", []int{len(state.Instances), len(state.Disks)}, []int{instances, disks})
	want(f.t, "writes to what is not ours", strings.Join(f.Rack.Tampered(), ", "), "")
}

func (f *fixture) requests(operations ...string) int {
	return f.Rack.Requests().Of(operations...).Total()
}

// later lets time pass, with the quota polled as it is in the program.
func (f *fixture) later(d time.Duration) {
	f.Clock.Step(d)
	f.provider.Quota.Poll(f.ctx)
}

func (f *fixture) instanceType(name string) *karpcloud.InstanceType {
	f.t.Helper()
	instanceTypes, err := f.provider.GetInstanceTypes(f.ctx, f.pool)
	f.must(err)
	for _, instanceType := range instanceTypes {
		if instanceType.Name == name {
			return instanceType
		}
	}
	f.t.Fatalf("%s is not listed", name)
	return nil
}

func (f *fixture) wantLaunchable(wanted map[string]bool) {
	f.t.Helper()
	got := map[string]bool{}
	for name := range wanted {
		got[name] = len(f.instanceType(name).Offerings.Launchable()) > 0
	}
	want(f.t, "launchable", got, wanted)
}

func want[T any](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
