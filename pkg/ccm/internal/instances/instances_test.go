package instances

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func addNode(t *testing.T, env *oxidetest.Env, spec rack.InstanceSpec) (*corev1.Node, rack.Instance) {
	t.Helper()
	instance, err := env.Rack.AddInstance(spec)
	oxidetest.Must(t, err)
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: spec.Name}, Spec: corev1.NodeSpec{ProviderID: ownership.ProviderID(instance.ID)}}, instance
}

func newInstances(env *oxidetest.Env, leases ...runtime.Object) *Instances {
	return &Instances{Inventory: env.Inventory, Leases: fake.NewSimpleClientset(leases...).CoordinationV1().Leases(corev1.NamespaceNodeLease), Clock: env.Clock}
}

func uninitialised(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.Taints = []corev1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
	return node
}

func TestMetadata(t *testing.T) {
	env := oxidetest.New(t)
	node, instance := addNode(t, env, rack.InstanceSpec{
		Name: "a", Hostname: "a.example", CPUs: 4, Memory: 16 * rack.GiB, DualStack: true, EphemeralIP: true, CPUPlatform: "amd_milan",
	})
	floating, err := env.Rack.AddFloatingIP(rack.Address{Name: "web", Instance: "a"})
	oxidetest.Must(t, err)
	got, err := newInstances(env).InstanceMetadata(t.Context(), uninitialised(node))
	oxidetest.Must(t, err)
	want := &cloudprovider.InstanceMetadata{
		ProviderID: "oxide://" + instance.ID, InstanceType: "4-16", Region: "sim", Zone: "sim",
		AdditionalLabels: map[string]string{labelProject: "demo", labelCPUPlatform: "amd_milan"},
		NodeAddresses: []corev1.NodeAddress{
			{Type: corev1.NodeHostName, Address: "a.example"},
			{Type: corev1.NodeInternalIP, Address: instance.NICs[0].IPv4.String()},
			{Type: corev1.NodeInternalIP, Address: instance.NICs[0].IPv6.String()},
			{Type: corev1.NodeExternalIP, Address: instance.EphemeralIPs[0].String()},
			{Type: corev1.NodeExternalIP, Address: floating.IP.String()},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestNodeIsMatchedToItsInstance(t *testing.T) {
	env := oxidetest.New(t)
	_, a := addNode(t, env, rack.InstanceSpec{Name: "a"})
	_, b := addNode(t, env, rack.InstanceSpec{Name: "b", Hostname: "B.example"})
	addNode(t, env, rack.InstanceSpec{Name: "c", Hostname: "twin"})
	addNode(t, env, rack.InstanceSpec{Name: "d", Hostname: "twin"})
	node := func(name, providerID, systemUUID string) *corev1.Node {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: providerID}}
		n.Status.NodeInfo.SystemUUID = systemUUID
		return n
	}
	const gone, alone, failure = "gone", "left alone", "error"
	for name, tc := range map[string]struct {
		node *corev1.Node
		want string
	}{
		"upper-case provider ID":     {node("x", "oxide://"+strings.ToUpper(a.ID), ""), a.ID},
		"system UUID before name":    {uninitialised(node("a", "", strings.ToUpper(b.ID))), b.ID},
		"name":                       {uninitialised(node("a", "", uuid.NewString())), a.ID},
		"name, once initialised":     {node("a", "", ""), a.ID},
		"host name":                  {uninitialised(node("b.example", "", uuid.NewString())), b.ID},
		"shared host name":           {uninitialised(node("twin", "", "")), failure},
		"deleted":                    {node("a", "oxide://"+uuid.NewString(), ""), gone},
		"no match":                   {uninitialised(node("x", "", uuid.NewString())), gone},
		"no match, once initialised": {node("x.example", "", uuid.NewString()), alone},
		"another provider":           {node("a", "aws:///zone/i-1", a.ID), alone},
		"another's to initialise":    {uninitialised(node("a", "kind://a", "")), alone},
		"malformed provider ID":      {node("a", "oxide:///"+a.ID, ""), failure},
	} {
		t.Run(name, func(t *testing.T) {
			i := newInstances(env)
			exists, existsErr := i.InstanceExists(t.Context(), tc.node)
			metadata, err := i.InstanceMetadata(t.Context(), tc.node)
			var got string
			switch {
			case existsErr != nil && err != nil:
				got = failure
			case !exists && errors.Is(err, cloudprovider.InstanceNotFound):
				got = gone
			case exists && err == nil && (metadata == nil) == !nodes.IsInitialised(tc.node) && (metadata == nil || metadata.NodeAddresses == nil):
				got = alone
			case exists && err == nil:
				got = strings.TrimPrefix(metadata.ProviderID, "oxide://")
			}
			if got != tc.want {
				t.Errorf("got %q (%v, %v), want %q", got, existsErr, err, tc.want)
			}
		})
	}
}

func TestALiveNodeIsNeverSaidToBeGone(t *testing.T) {
	env := oxidetest.New(t)
	now := env.Clock.Now()
	lease := func(renewed time.Duration, written ...time.Duration) []runtime.Object {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: "x"},
			Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(40)), RenewTime: &metav1.MicroTime{Time: now.Add(-renewed)}},
		}
		for _, age := range written {
			lease.ManagedFields = append(lease.ManagedFields, metav1.ManagedFieldsEntry{Time: &metav1.Time{Time: now.Add(-age)}})
		}
		return []runtime.Object{lease}
	}
	for name, tc := range map[string]struct {
		age   time.Duration
		lease []runtime.Object
		live  bool
	}{
		"fresh Lease":          {time.Hour, lease(time.Second), true},
		"its clock is behind":  {time.Hour, lease(time.Hour, time.Hour, time.Second), true},
		"no Lease yet":         {time.Second, nil, true},
		"stale Lease":          {time.Hour, lease(time.Minute), false},
		"its clock was ahead":  {time.Hour, lease(-time.Hour, time.Minute), false},
		"never made its Lease": {time.Hour, nil, false},
	} {
		for _, providerID := range []string{"", "oxide://" + uuid.NewString()} {
			node := uninitialised(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "x", CreationTimestamp: metav1.NewTime(now.Add(-tc.age))}, Spec: corev1.NodeSpec{ProviderID: providerID},
			})
			i := newInstances(env, tc.lease...)
			exists, existsErr := i.InstanceExists(t.Context(), node)
			down, err := i.InstanceShutdown(t.Context(), node)
			if err = errors.Join(existsErr, err); err != nil || exists != tc.live || down == tc.live {
				t.Errorf("%s, provider ID %q: exists %v, shut down %v, error %v", name, providerID, exists, down, err)
			}
		}
	}
}

func TestInstanceMadeSinceTheLastListExists(t *testing.T) {
	env := oxidetest.New(t)
	i := newInstances(env)
	_, err := env.Inventory.Instances.List(t.Context(), 0)
	oxidetest.Must(t, err)
	withID, _ := addNode(t, env, rack.InstanceSpec{Name: "a"})
	withName, _ := addNode(t, env, rack.InstanceSpec{Name: "b"})
	withName.Spec.ProviderID = ""
	for _, node := range []*corev1.Node{withID, uninitialised(withName)} {
		if exists, err := i.InstanceExists(t.Context(), node); !exists || err != nil {
			t.Errorf("%s: exists %v, error %v", node.Name, exists, err)
		}
	}
}

func TestInstanceExistsInEveryStateAndIsShutDownWhenStoppedOrFailed(t *testing.T) {
	env := oxidetest.New(t)
	node, _ := addNode(t, env, rack.InstanceSpec{Name: "a"})
	i := newInstances(env)
	for _, state := range []rack.RunState{rack.Running, rack.Stopping, rack.Stopped, rack.Starting, rack.Failed, rack.Rebooting, rack.Migrating} {
		oxidetest.Must(t, env.Rack.ForceState("a", state))
		env.Clock.Step(10 * time.Second)
		exists, existsErr := i.InstanceExists(t.Context(), node)
		down, err := i.InstanceShutdown(t.Context(), node)
		oxidetest.Must(t, errors.Join(existsErr, err))
		if !exists || down != (state == rack.Stopped || state == rack.Failed) {
			t.Errorf("%s: exists %v, shut down %v", state, exists, down)
		}
	}
}

// The library asks about each unready Node every 5 s, and deletes those that are said not to exist.
func TestOutageMakesNoNodeGoneAndNoFlood(t *testing.T) {
	inject := func(fault rack.Fault) func(*rack.Rack) error {
		return func(r *rack.Rack) error { return r.Inject(fault) }
	}
	for name, outage := range map[string]func(*rack.Rack) error{
		"no reply":     inject(rack.Fault{Drop: true}),
		"401":          inject(rack.Fault{Status: http.StatusUnauthorized}),
		"404":          inject(rack.Fault{Status: http.StatusNotFound}),
		"429":          inject(rack.Fault{Status: http.StatusTooManyRequests}),
		"503":          inject(rack.Fault{Status: http.StatusServiceUnavailable}),
		"project lost": func(r *rack.Rack) error { r.SetProjectAccess(false); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			env := oxidetest.New(t)
			nodes := addNodes(t, env, 100)
			nodes[0].Spec.ProviderID = ""
			nodes[0] = uninitialised(nodes[0])
			oxidetest.Must(t, outage(env.Rack))
			i := newInstances(env)
			for range 60 {
				for _, node := range nodes {
					exists, err := i.InstanceExists(t.Context(), node)
					if down, _ := i.InstanceShutdown(t.Context(), node); !exists || down || err == nil {
						t.Fatalf("%s: exists %v, shut down %v, error %v", node.Name, exists, down, err)
					}
				}
				env.Clock.Step(5 * time.Second)
			}
			if total := env.Rack.Requests().Total(); total > 70 {
				t.Errorf("%d requests in 5 minutes", total)
			}
		})
	}
}

func addNodes(t *testing.T, env *oxidetest.Env, count int) (nodes []*corev1.Node) {
	for n := range count {
		node, _ := addNode(t, env, rack.InstanceSpec{Name: fmt.Sprint("node-", n)})
		nodes = append(nodes, node)
	}
	return nodes
}

func TestNodesShareReads(t *testing.T) {
	env := oxidetest.New(t)
	nodes, i := addNodes(t, env, 200), newInstances(env)
	for _, step := range []struct {
		prepare func(*corev1.Node) *corev1.Node
		limit   int
	}{{uninitialised, 220}, {(*corev1.Node).DeepCopy, 4}} {
		env.Rack.ResetRequests()
		for _, node := range nodes {
			_, err := i.InstanceMetadata(t.Context(), step.prepare(node))
			oxidetest.Must(t, err)
		}
		if requests := env.Rack.Requests(); requests.Total() > step.limit {
			t.Errorf("over %d requests: %v", step.limit, requests)
		}
		env.Clock.Step(5 * time.Minute)
	}
}

func TestRotatedTokenIsPickedUp(t *testing.T) {
	env := oxidetest.New(t)
	node, _ := addNode(t, env, rack.InstanceSpec{Name: "a"})
	file := filepath.Join(t.TempDir(), "token")
	oxidetest.Must(t, os.WriteFile(file, []byte(env.Rack.Token()), 0o600))
	client, err := oxide.New(oxide.Config{Host: "http://127.0.0.1", TokenFile: file, Project: env.Rack.Project()}, oxide.WithTransport(env.Rack))
	oxidetest.Must(t, err)
	i := &Instances{Inventory: inventory.New(client, env.Clock)}

	next := env.Rack.AddToken(env.Rack.Config().Roles, time.Time{})
	oxidetest.Must(t, env.Rack.RevokeToken(env.Rack.Token()))
	if exists, err := i.InstanceExists(t.Context(), node); !exists || !oxide.IsNoAccess(err) {
		t.Fatalf("with the revoked token: exists %v, error %v", exists, err)
	}
	oxidetest.Must(t, os.WriteFile(file, []byte(next+"\n"), 0o600))
	env.Clock.Step(10 * time.Second)
	_, err = i.InstanceMetadata(t.Context(), node)
	oxidetest.Must(t, err)
}
