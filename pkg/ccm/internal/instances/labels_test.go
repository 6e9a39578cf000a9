package instances

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

// labelFixture has a Labeller whose cache of Nodes is filled by hand.
type labelFixture struct {
	*oxidetest.Env
	*Labeller
	t *testing.T
}

func newLabelFixture(t *testing.T, fleetViewer bool) labelFixture {
	env := oxidetest.New(t, func(cfg *rack.Config) { cfg.Roles.FleetViewer = fleetViewer })
	kube := fake.NewSimpleClientset()
	return labelFixture{env, NewLabeller(kube, informers.NewSharedInformerFactory(kube, 0).Core().V1().Nodes(), env.Inventory, NewSleds(env.Inventory, env.Clock)), t}
}

func (f labelFixture) add(node *corev1.Node) {
	_, err := f.kube.CoreV1().Nodes().Create(f.t.Context(), node, metav1.CreateOptions{})
	oxidetest.Must(f.t, err)
}

// runFor returns the labels of Nodes afterwards.
func (f labelFixture) runFor(period time.Duration) map[string]map[string]string {
	labels := map[string]map[string]string{}
	for range period / labelInterval {
		nodes, err := f.kube.CoreV1().Nodes().List(f.t.Context(), metav1.ListOptions{})
		oxidetest.Must(f.t, err)
		for _, node := range nodes.Items {
			labels[node.Name] = node.Labels
			oxidetest.Must(f.t, f.nodes.Informer().GetStore().Update(&node))
		}
		oxidetest.Must(f.t, f.sync(f.t.Context()))
		f.Clock.Step(labelInterval)
	}
	return labels
}

func TestNodesInitialisedBeforeUsAreLabelledOnce(t *testing.T) {
	f := newLabelFixture(t, false)
	pinned, _ := addNode(t, f.Env, rack.InstanceSpec{Name: "pinned", CPUPlatform: "amd_milan"})
	plain, _ := addNode(t, f.Env, rack.InstanceSpec{Name: "plain"})
	plain.Labels = map[string]string{"theirs": "kept", corev1.LabelTopologyZone: "theirs"}
	f.add(pinned)
	f.add(plain)
	f.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "foreign"}, Spec: corev1.NodeSpec{ProviderID: "kind://a"}})
	identity, err := f.Inventory.Client.Identity(t.Context())
	oxidetest.Must(t, err)
	want := map[string]map[string]string{
		"pinned":  {labelProject: "demo", labelCPUPlatform: "amd_milan", corev1.LabelTopologyRegion: identity.Region, corev1.LabelTopologyZone: identity.Zone},
		"plain":   {labelProject: "demo", "theirs": "kept", corev1.LabelTopologyRegion: identity.Region, corev1.LabelTopologyZone: "theirs"},
		"foreign": nil,
	}
	if diff := cmp.Diff(want, f.runFor(time.Hour)); diff != "" {
		t.Error(diff)
	}
	patches := 0
	for _, action := range f.kube.(*fake.Clientset).Actions() {
		if action.GetVerb() == "patch" {
			patches++
		}
	}
	if refused := f.Rack.Requests().Of("sled_list").Total(); patches != 2 || refused > 0 {
		t.Errorf("%d patches, and %d requests that the token may not make", patches, refused)
	}
}

func TestSledIsLabelledWhenTheTokenMayReadIt(t *testing.T) {
	f := newLabelFixture(t, true)
	for _, name := range []string{"first", "later"} {
		node, instance := addNode(t, f.Env, rack.InstanceSpec{Name: name})
		f.add(node)
		if got, want := f.runFor(2 * time.Minute)[name][labelSled], f.Rack.State().Sleds[instance.Sled].ID; got != want {
			t.Errorf("%s is on sled %q, want %q", name, got, want)
		}
	}
	f.Rack.ResetRequests()
	f.runFor(time.Hour)
	if rate := float64(f.Rack.Requests().Total()) / time.Hour.Seconds(); rate > 0.08 {
		t.Errorf("%.2f requests a second at rest", rate)
	}
}

func TestNodeHasItsSledBeforeItTakesPods(t *testing.T) {
	for _, fleetViewer := range []bool{true, false} {
		f := newLabelFixture(t, fleetViewer)
		instances := &Instances{Inventory: f.Inventory, Clock: f.Clock, Sleds: f.sleds}
		// The nodes of a burst share one read, and a node that starts a moment later still gets its sled.
		for _, burst := range [][]string{{"a", "b", "c"}, {"d"}} {
			sledOf := map[*corev1.Node]string{}
			for _, name := range burst {
				node, instance := addNode(t, f.Env, rack.InstanceSpec{Name: name})
				node.Spec.Taints = []corev1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
				sledOf[node] = f.Rack.State().Sleds[instance.Sled].ID
			}
			f.Clock.Step(3 * time.Second)
			for node, want := range sledOf {
				metadata, err := instances.InstanceMetadata(t.Context(), node)
				oxidetest.Must(t, err)
				if got := metadata.AdditionalLabels[labelSled]; (got == want) != fleetViewer {
					t.Errorf("fleet viewer %t: %s is given sled %q, and is on %q", fleetViewer, node.Name, got, want)
				}
			}
		}
		if reads := f.Rack.Requests().Of("sled_instance_list").Total(); reads > 4*len(f.Rack.State().Sleds) {
			t.Errorf("%d requests for sleds' instances", reads)
		}
	}
}
