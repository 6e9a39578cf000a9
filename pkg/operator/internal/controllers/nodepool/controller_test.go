package nodepool_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodepool"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

type fixture struct {
	*oxidetest.Env
	t          *testing.T
	ctx        context.Context
	options    *options.Options
	kube       client.Client
	events     *kubetest.Recorder
	registry   *prometheus.Registry
	provider   *cloudprovider.CloudProvider
	controller *nodepool.Controller
	class      *v1alpha1.OxideNodeClass
}

func newFixture(t *testing.T, catalogue instancetype.Settings, changes ...func(*rack.Config)) *fixture {
	f := &fixture{Env: oxidetest.New(t, changes...), t: t, options: &options.Options{}, events: &kubetest.Recorder{}}
	f.ctx = options.ToContext(t.Context(), f.options)
	f.class = &v1alpha1.OxideNodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       v1alpha1.OxideNodeClassSpec{BootDisk: v1alpha1.BootDisk{Size: resource.MustParse("40Gi")}},
		Status:     v1alpha1.OxideNodeClassStatus{Subnets: []v1alpha1.ResolvedSubnet{{ID: "subnet"}}},
	}
	f.kube = kubetest.NewClient(f.class)
	loaded, err := instancetype.Load(catalogue)
	f.must(err)
	f.provider = cloudprovider.New(cloudprovider.Config{Settings: instance.DefaultSettings(), Kube: f.kube, Inventory: f.Inventory, Catalogue: loaded, Clock: f.Clock})
	f.restart()
	return f
}

func (f *fixture) restart() {
	f.registry = prometheus.NewRegistry()
	f.controller = nodepool.NewController(nodepool.Config{Kube: f.kube, Live: f.kube, Offerings: f.provider.Offerings, Recorder: f.events, Clock: f.Clock, Registerer: f.registry})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	oxidetest.Must(f.t, err)
}

func (f *fixture) editClass(change func(*v1alpha1.OxideNodeClassSpec)) {
	change(&f.class.Spec)
	f.class.Generation++
	f.must(f.kube.Update(f.ctx, f.class))
}

// add stores a NodePool of the default NodeClass, with spec laid over that.
func (f *fixture) add(name, spec string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: "default"}
	f.must(yaml.UnmarshalStrict([]byte(spec), &pool.Spec))
	f.must(f.kube.Create(f.ctx, pool))
	return pool
}

// pass returns what the plugin would then read.
func (f *fixture) pass() *providerstatus.Status {
	f.Clock.Step(20 * time.Second)
	f.provider.Quota.Poll(f.ctx)
	f.must(f.controller.Pass(f.ctx))
	status, err := providerstatus.Read(f.ctx, f.kube)
	f.must(err)
	return status
}

func (f *fixture) configMap() *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{}
	f.must(f.kube.Get(f.ctx, client.ObjectKey{Namespace: providerstatus.Namespace, Name: providerstatus.Name}, configMap))
	return configMap
}

func (f *fixture) gauges() map[string]float64 {
	families, err := f.registry.Gather()
	f.must(err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			values[metric.GetLabel()[0].GetValue()] = metric.GetGauge().GetValue()
		}
	}
	return values
}

// requiring takes requirements such as "cpu In 2,4", with ours in short, and a minValues as a fourth word.
func requiring(requirements ...string) string {
	keys := map[string]string{
		"cpu": v1alpha1.LabelInstanceCPU, "memory": v1alpha1.LabelInstanceMemory, "platform": v1alpha1.LabelCPUPlatform, "arch": corev1.LabelArchStable,
		"type": corev1.LabelInstanceTypeStable, "zone": corev1.LabelTopologyZone, "capacity": karpv1.CapacityTypeLabelKey,
	}
	var list []string
	for _, requirement := range requirements {
		words := append(strings.Fields(requirement), "-", "-")
		if key, short := keys[words[0]]; short {
			words[0] = key
		}
		text := fmt.Sprintf("key: %s, operator: %s", words[0], words[1])
		if words[2] != "-" {
			text += ", values: ['" + strings.ReplaceAll(words[2], ",", "','") + "']"
		}
		if words[3] != "-" {
			text += ", minValues: " + words[3]
		}
		list = append(list, "{"+text+"}")
	}
	return "template: {spec: {requirements: [" + strings.Join(list, ", ") + "]}}\n"
}

func TestANodePoolThatCanNeverLaunchIsToldWhy(t *testing.T) {
	const ec2 = "template: {spec: {nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}}"
	// Each problem is its reason and then parts of its text, split by bars.
	for spec, wanted := range map[string][]string{
		requiring("capacity In spot"):     {"NoInstanceType|capacity-type In [spot]|would work: on-demand."},
		requiring("capacity In reserved"): {"NoInstanceType|needs reservedCapacity"},
		requiring("zone In us-east-1a"):   {"NoInstanceType|zone In [us-east-1a]|would work: sim."},
		requiring("type In m5.large"):     {"NoInstanceType|In [m5.large]|would work: 1-1, 1-2, 1-4,|... 64-512 ("},
		requiring("arch In arm64"):        {"NoInstanceType|arch In [arm64]|would work: amd64."},
		requiring("memory Gt 8191"):       {"NoInstanceType|instance-memory Gt [8191]|1, 2, 4, 6, 8, 12,|448, 512. The unit is GiB"},
		requiring("cpu In 96"):            {"NoInstanceType|48, 64."},
		requiring("cpu DoesNotExist"):     {"NoInstanceType|instance-cpu DoesNotExist"},
		requiring("platform In intel"):    {"NoInstanceType|amd_milan, amd_turin, amd_turin_v2."},

		requiring("beta.kubernetes.io/os In windows"):                 {"NoInstanceType|beta.kubernetes.io/os In [windows]|would work: linux."},
		requiring("arch In arm64", "cpu Gt 2", "capacity In spot"):    {"NoInstanceType|arm64", "NoInstanceType|spot"},
		requiring("cpu Gt 8", "cpu Lt 4"):                             {"NoInstanceType|Gt [8] together with|Lt [4]|instance-cpu: 1, 2; or"},
		requiring("cpu In 2", "arch In amd64", "memory Gte 64"):       {"NoInstanceType|instance-cpu In [2] together with the requirement " + v1alpha1.LabelInstanceMemory + " Gte [64].|instance-cpu: 4, 6, 8,|instance-memory: 2, 4, 6, 8, 12, 16, 24, 32."},
		requiring("karpenter.k8s.aws/instance-cpu In 16"):             {"ForeignLabel|karpenter.k8s.aws/instance-cpu In [16]|Require " + v1alpha1.LabelInstanceCPU},
		requiring("karpenter.k8s.aws/instance-size NotIn nano,micro"): {"ForeignLabel|NotIn [nano, micro]"},
		requiring("karpenter.k8s.aws/instance-generation Gt 2"):       {"ForeignLabel|Remove it."},
		requiring("karpenter.azure.com/sku-memory Gt 8191"):           {"ForeignLabel|in GiB, not MiB"},
		requiring("cloud.google.com/gke-spot Exists"):                 {"ForeignLabel|gke-spot Exists"},
		requiring("node.kubernetes.io/windows-build In 10.0.20348"):   {"ForeignLabel|windows-build"},
		requiring(v1alpha1.LabelSled + " Exists"):                     {"SledRequired|sledSpread"},
		requiring("cpu Exists - 12"):                                  {"MinValuesUnmet|minValues 12|Lower minValues to 11"},
		requiring("capacity In spot,on-demand 2"):                     {"MinValuesUnmet|Remove minValues"},
		requiring("cpu In 16") + "limits: {cpu: 8}":                   {"LimitTooLow|limit of 8 cpu|to 16 or more"},

		ec2:           {"ForeignNodeClass|EC2NodeClass default|kind OxideNodeClass"},
		"replicas: 2": {"FeatureGateOff|featureGates.StaticCapacity=true"},
		"template: {spec: {nodeClassRef: {name: other}}}":                                                           {"NodeClassNotFound|other does not exist"},
		"template: {metadata: {labels: {kubernetes.io/arch: arm64}}}":                                               {"NoInstanceType|the label kubernetes.io/arch=arm64"},
		"template: {metadata: {labels: {karpenter.k8s.aws/instance-cpu: '16'}}}":                                    {"ForeignLabel|the label"},
		"template: {metadata: {labels: {team: a}}, spec: {requirements: [{key: team, operator: In, values: [b]}]}}": {"LabelConflict|team=a"},

		// These can launch.
		"{}": nil,
		requiring("capacity In spot,on-demand", "arch In arm64,amd64", "zone NotIn us-east-1a"): nil,
		requiring("example.com/team In a,b", "tier Exists", "notk8s.aws/size NotIn small"):      nil,
		requiring("karpenter.k8s.aws/instance-gpu-count DoesNotExist", "platform DoesNotExist"): nil,
		requiring("cpu Exists - 11", "type Exists - 50"):                                        nil,
		requiring("cpu In 16") + "limits: {cpu: 0, nodes: 1, example.com/dongle: 1}":            nil,
		"template: {metadata: {labels: {eks.amazonaws.com/nodegroup: web}}}":                    nil,
	} {
		// A quota with no room is not a NodePool's fault.
		f := newFixture(t, instancetype.Settings{}, func(c *rack.Config) { c.Quota.CPUs = 1 })
		pool := f.add("pool", spec)
		problems := f.pass().Problems(pool)
		if len(problems) != len(wanted) || f.gauges()["pool"] != float64(len(wanted)) {
			t.Errorf("%s has the problems %q and the gauges %v, want %q", spec, problems, f.gauges(), wanted)
			continue
		}
		for i, problem := range problems {
			parts := strings.Split(wanted[i], "|")
			f.events.Want(t, parts[0], problem.String())
			if slices.ContainsFunc(parts[1:], func(part string) bool { return !strings.Contains(problem.String(), part) }) {
				t.Errorf("%s has the problem %q, want %q", spec, problem, wanted[i])
			}
		}
	}
}

func TestANameMustFitALabel(t *testing.T) {
	f := newFixture(t, instancetype.Settings{})
	longest := strings.Repeat("a", 63)
	f.add(longest, "{}")
	f.pass()
	want(t, "Events", f.events.Messages(nodepoolcheck.NameTooLong), nil)
	f.add(longest+"a", "template: {spec: {nodeClassRef: {name: "+longest+"bb}}}")
	f.pass()
	f.events.Want(t, nodepoolcheck.NameTooLong, "the NodePool has 64 characters")
	f.events.Want(t, nodepoolcheck.NameTooLong, "its NodeClass has 65 characters")
}

func TestAProblemEndsWithItsCause(t *testing.T) {
	f := newFixture(t, instancetype.Settings{})
	reserved, gone := f.add("reserved", requiring("capacity In reserved")), f.add("gone", requiring("arch In arm64"))
	f.add("static", "replicas: 1")
	f.add("flexible", requiring("zone Exists - 2"))
	f.pass()
	want(t, "gauges", f.gauges(), map[string]float64{"reserved": 1, "gone": 1, "static": 1, "flexible": 1})

	f.editClass(func(spec *v1alpha1.OxideNodeClassSpec) { spec.ReservedCapacity = true })
	f.options.FeatureGates.StaticCapacity, f.options.MinValuesPolicy = true, options.MinValuesPolicyBestEffort
	f.must(f.kube.Delete(f.ctx, gone))
	status := f.pass()
	want(t, "gauges", f.gauges(), map[string]float64{"reserved": 0, "static": 0, "flexible": 0})
	want(t, "published NodePools", len(status.NodePools), 3)

	// The plugin judges an edit that the provider has not seen yet.
	reserved.Spec.Template.Spec.Requirements[0].Values[0] = karpv1.CapacityTypeSpot
	want(t, "problems after an edit", len(status.Problems(reserved)), 1)
}

func TestShapesThatReservationsFillDoNotCount(t *testing.T) {
	f := newFixture(t, instancetype.Settings{})
	f.editClass(func(spec *v1alpha1.OxideNodeClassSpec) {
		f.must(yaml.UnmarshalStrict([]byte("kubelet: {systemReserved: {memory: 5Gi}}"), spec))
	})
	f.add("small", requiring("memory Lte 4"))
	f.pass()
	f.events.Want(t, nodepoolcheck.NoInstanceType, "would work: 6, 8,")
}

func TestANodePoolThatAnotherProviderServesIsLeftAlone(t *testing.T) {
	f := newFixture(t, instancetype.Settings{})
	pool := f.add("theirs", "template: {spec: {nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass}}}")
	for _, condition := range pool.StatusConditions().List() {
		pool.StatusConditions().SetTrue(condition.Type)
	}
	f.must(f.kube.Update(f.ctx, pool))
	want(t, "problems", f.pass().Problems(pool), nil)
}

func TestAnOverlayAndABufferSayThatTheirGateIsOff(t *testing.T) {
	f := newFixture(t, instancetype.Settings{})
	f.must(f.kube.Create(f.ctx, &overlays.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: "dongles"}}))
	f.must(f.kube.Create(f.ctx, &buffers.CapacityBuffer{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "spare"}}))
	f.options.FeatureGates = options.FeatureGates{NodeOverlay: true, CapacityBuffer: true}
	f.pass()
	want(t, "Events with the gates on", f.events.Messages(nodepoolcheck.FeatureGateOff), nil)
	f.options.FeatureGates = options.FeatureGates{}
	f.pass()
	f.events.Want(t, nodepoolcheck.FeatureGateOff, "featureGates.NodeOverlay=true")
	f.events.Want(t, nodepoolcheck.FeatureGateOff, "featureGates.CapacityBuffer=true")
}

func describe(types []*karpcloud.InstanceType) (lines []string) {
	for _, it := range types {
		allocatable, _ := yaml.Marshal(it.Allocatable())
		lines = append(lines, fmt.Sprint(it.Name, it.Requirements, string(allocatable)))
		for _, o := range it.Offerings {
			lines = append(lines, fmt.Sprint(o.Requirements, o.Price, o.Available, o.ReservationCapacity))
		}
	}
	return lines
}

func TestThePluginGetsTheProvidersInstanceTypesAndReasons(t *testing.T) {
	f := newFixture(t, instancetype.Settings{}, func(c *rack.Config) { c.Quota.CPUs = 8 })
	f.editClass(func(spec *v1alpha1.OxideNodeClassSpec) { spec.ReservedCapacity = true })
	f.options.PreferencePolicy, f.options.FeatureGates.ReservedCapacity = options.PreferencePolicyIgnore, true
	pool := f.add("default", "{}")
	status := f.pass()
	own, err := f.provider.GetInstanceTypes(f.ctx, pool)
	f.must(err)
	published := status.NodePools[pool.Name]
	want(t, "instance types", describe(published.InstanceTypes), describe(own))
	if got := options.FromContext(status.Context(t.Context())); *got != *f.options {
		t.Errorf("the options are %+v", got)
	}
	for _, it := range published.InstanceTypes {
		want(t, it.Name+" has a reason", published.Why(it.Name, nil) != nil, len(it.Offerings.Launchable()) == 0)
	}
	why := published.Why("12-12", scheduling.NewLabelRequirements(map[string]string{karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand}))
	if why.Reason != "QuotaExceeded" || why.Permanent || !strings.Contains(why.Message, "too few vCPUs") {
		t.Errorf("12-12 is unavailable for %+v", why)
	}
}

func TestTheStatusIsWrittenOnlyWhenItChanges(t *testing.T) {
	f := newFixture(t, instancetype.Settings{}, func(c *rack.Config) { c.Quota.CPUs = 11 })
	f.add("a", "{}")
	f.add("b", requiring("cpu Gt 2"))
	setQuota := func(cpus int) {
		quota := f.Rack.State().Quota
		quota.CPUs = cpus
		f.Rack.SetQuota(quota)
	}
	f.pass()
	first := f.configMap()
	want(t, "lists for two NodePools with the same types", len(first.BinaryData), 1)
	t.Logf("the built-in catalogue takes %d bytes", first.Size())

	setQuota(9)
	f.pass()
	f.restart()
	f.Clock.Step(time.Hour)
	f.pass()
	want(t, "the version while the same types fit", f.configMap().ResourceVersion, first.ResourceVersion)

	setQuota(12)
	want(t, "why 12-12 is unavailable", f.pass().NodePools["a"].Why("12-12", nil), nil)

	f.must(f.kube.Delete(f.ctx, f.configMap()))
	f.Clock.Step(5 * time.Minute)
	want(t, "NodePools after a deletion", len(f.pass().NodePools), 2)
}

func TestTheLargestCatalogueFitsAConfigMap(t *testing.T) {
	var entries []string
	for i := range 5000 {
		cpus, memory := i/50+1, i%50*7+101
		entries = append(entries, fmt.Sprintf(`{"name": "%d-%d", "resources": {"cpu": "%[1]d", "memory": "%[2]dGi"}}`, cpus, memory))
	}
	path := filepath.Join(t.TempDir(), "types.json")
	oxidetest.Must(t, os.WriteFile(path, []byte("["+strings.Join(entries, ",")+"]"), 0o600))
	f := newFixture(t, instancetype.Settings{FilePath: path, MaxSize: "254-1536"})
	// Reserved offerings name their NodePool, so no two lists are the same.
	f.editClass(func(spec *v1alpha1.OxideNodeClassSpec) { spec.ReservedCapacity = true })
	var pools []*karpv1.NodePool
	for _, name := range []string{"a", "b", "c"} {
		pools = append(pools, f.add(name, requiring("arch In arm64")))
	}
	status, listed := f.pass(), 0
	for _, pool := range pools {
		listed += len(status.NodePools[pool.Name].InstanceTypes) / len(entries)
		want(t, "problems, with or without the list", len(status.Problems(pool)), 1)
	}
	size := f.configMap().Size()
	t.Logf("%d lists take %d bytes", listed, size)
	if listed == 0 || listed == len(pools) || size > corev1.MaxSecretSize {
		t.Errorf("%d of %d lists are published, in %d bytes", listed, len(pools), size)
	}
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
