package nodeclass

import (
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

const (
	smallest = `
imageSelectorTerms: [{name: "ubuntu-k8s*"}]
subnetSelectorTerms: [{vpc: default, name: default}]
bootDisk: {size: 40Gi}
bootstrap: {family: Kubeadm, endpoint: "https://192.0.2.1:6443"}
`
	everything = `
dataDisks: [{name: blank, size: 1Gi}, {name: a, size: 20Gi, image: tools}, {name: b, size: 20Gi, snapshot: models}]
sshKeys: [{name: operator}, {publicKey: "` + publicKey + `"}]
network: {ipFamilies: [IPv4, IPv6], ephemeralIPs: [{family: IPv4}, {family: IPv6, pool: six}]}
sledSpread: {policy: Groups, groups: [apart]}
`
	publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA test"
	gib       = 1 << 30
)

type fixture struct {
	*oxidetest.Env
	t          *testing.T
	kube       client.Client
	recorder   *kubetest.Recorder
	controller *Controller
	class      *v1alpha1.OxideNodeClass
}

type serverVersion string

func (v serverVersion) ServerVersion() (*version.Info, error) {
	return &version.Info{GitVersion: string(v)}, nil
}

// newFixture makes the smallest NodeClass, with the fields of spec in place of its own.
func newFixture(t *testing.T, spec string) *fixture {
	f := &fixture{t: t, recorder: &kubetest.Recorder{}}
	f.Env = oxidetest.New(t, func(c *rack.Config) {
		c.Images = append(c.Images, rack.Image{Name: "tools", Scope: "project", OS: "debian", Version: "13", Size: 10 * gib})
		c.Snapshots = []rack.Snapshot{{Name: "models", Size: 10 * gib}}
		c.Subnets = append(c.Subnets, rack.Subnet{Name: "nodes-a"}, rack.Subnet{Name: "nodes-b"}, rack.Subnet{VPC: "other", Name: "nodes-c"})
		c.Pools = append(c.Pools, rack.Pool{Name: "six", IPVersion: "v6"})
		c.SSHKeys = []rack.SSHKey{{Name: "operator", PublicKey: publicKey}}
		c.Groups = []rack.Group{{Name: "apart", Policy: "fail"}}
	})
	f.kube = fake.NewClientBuilder().WithStatusSubresource(&v1alpha1.OxideNodeClass{}).Build()
	f.restart()
	f.class = f.add("default", spec)
	return f
}

var testCA, _, _ = cert.GenerateSelfSignedCertKey("cluster", nil, nil)

func (f *fixture) add(name, spec string) *v1alpha1.OxideNodeClass {
	class := &v1alpha1.OxideNodeClass{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1, CreationTimestamp: metav1.NewTime(f.Clock.Now())}}
	var fields map[string]any
	f.must(yaml.Unmarshal([]byte(smallest+spec), &fields))
	merged, _ := yaml.Marshal(fields)
	f.must(yaml.UnmarshalStrict(merged, &class.Spec))
	class.Spec.Bootstrap.CABundle = string(testCA)
	f.must(f.kube.Create(f.t.Context(), class))
	return class
}

func (f *fixture) restart() {
	f.controller = NewController(Config{
		Kube: f.kube, Rack: f.Client, Recorder: f.recorder, Clock: f.Clock, Version: serverVersion("v1.34.3"),
		Bootstrap: bootstrap.NewProvider(bootstrap.Options{Client: f.kube, Reader: f.kube, Namespace: "karpenter", Clock: f.Clock}),
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	oxidetest.Must(f.t, err)
}

// reconcile returns when the controller wants its next pass.
func (f *fixture) reconcile() time.Duration {
	f.t.Helper()
	f.must(f.kube.Get(f.t.Context(), client.ObjectKeyFromObject(f.class), f.class))
	result, err := f.controller.Reconcile(f.t.Context(), f.class)
	f.must(err)
	stored := &v1alpha1.OxideNodeClass{}
	f.must(client.IgnoreNotFound(f.kube.Get(f.t.Context(), client.ObjectKeyFromObject(f.class), stored)))
	f.class = stored
	return result.RequeueAfter
}

func (f *fixture) later(d time.Duration) {
	f.t.Helper()
	f.Clock.Step(d)
	f.reconcile()
}

func (f *fixture) edit(change func(*v1alpha1.OxideNodeClassSpec)) {
	f.t.Helper()
	change(&f.class.Spec)
	f.class.Generation++
	f.must(f.kube.Update(f.t.Context(), f.class))
	f.reconcile()
}

func (f *fixture) setRecords(records ...v1alpha1.ImageRecord) {
	f.t.Helper()
	f.class.Status.ImageRecords = records
	f.must(f.kube.Status().Update(f.t.Context(), f.class))
	f.reconcile()
}

func (f *fixture) addImage(name string) rack.Image {
	f.t.Helper()
	f.Clock.Step(time.Second)
	image, err := f.Rack.AddImage(rack.Image{Name: name})
	f.must(err)
	return image
}

func (f *fixture) addSecret(namespace, name, value string) {
	f.t.Helper()
	f.must(f.kube.Create(f.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{"data": []byte(value)},
	}))
}

func (f *fixture) launch(name string) *karpv1.NodeClaim {
	f.t.Helper()
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: drift.Annotations(f.class, f.class.Status.Subnets[0].ID)}}
	claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: f.class.Name}
	f.must(f.kube.Create(f.t.Context(), claim))
	return claim
}

func (f *fixture) wantCondition(conditionType string, want metav1.ConditionStatus, text string) {
	f.t.Helper()
	got := f.class.StatusConditions().Get(conditionType)
	if got == nil || got.Status != want || !strings.Contains(got.Reason+": "+got.Message, text) {
		f.t.Errorf("%s is %+v, want %s with %q", conditionType, got, want, text)
	}
}

func (f *fixture) wantReady() {
	f.t.Helper()
	if !f.class.IsResolved() || !f.class.StatusConditions().IsTrue(status.ConditionReady) {
		f.t.Fatalf("not ready: %+v", f.class.Status.Conditions)
	}
}

func (f *fixture) wantImage(name string) {
	f.t.Helper()
	if image := f.class.Status.Image; image == nil || image.Name != name {
		f.t.Errorf("the image is %+v, want %s", image, name)
	}
}
