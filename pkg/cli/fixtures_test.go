package cli

import (
	"time"

	"github.com/awslabs/operatorpkg/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/values"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour)),
		Labels: map[string]string{}, Annotations: map[string]string{},
	}
}

func markOf(id string, kind ownership.Kind, name string) ownership.Mark {
	mark := ownership.Mark{Cluster: id, Kind: kind, Name: name, UID: types.UID("uid-" + name)}
	if kind == ownership.Service {
		mark.Name = "shop/" + name
	}
	return mark
}

func systemNamespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: clusterID}}
}

func configMap(namespace, name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(namespace, name), Data: data}
}

func daemonSet(name string, args ...string) *appsv1.DaemonSet {
	d := &appsv1.DaemonSet{ObjectMeta: named("kube-system", name)}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Args: args}}
	return d
}

func node(name, providerID string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: named("", name), Spec: corev1.NodeSpec{ProviderID: providerID}}
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	n.Status.NodeInfo.KubeletVersion = "v1.34.3"
	return n
}

// fixedNode starts an unmarked instance and returns its Node, not yet in the cluster.
func (w *world) fixedNode(spec rack.InstanceSpec) *corev1.Node {
	w.t.Helper()
	instance, err := w.Rack.AddInstance(spec)
	w.must(err)
	return node(spec.Name, ownership.ProviderID(instance.ID))
}

// server adds an RKE2 or K3s Node that runs with the given arguments, a JSON list.
func (w *world) server(distribution, args string) {
	n := w.fixedNode(rack.InstanceSpec{Name: "server"})
	n.Annotations[distribution+".io/node-args"] = args
	w.add(n)
}

func (w *world) talosNode() *corev1.Node {
	n := w.fixedNode(rack.InstanceSpec{Name: "talos"})
	n.Status.NodeInfo.OSImage = "Talos (v1.12.3)"
	return n
}

func conditions(trueTypes ...string) []status.Condition {
	var all []status.Condition
	for _, conditionType := range trueTypes {
		all = append(all, status.Condition{Type: conditionType, Status: metav1.ConditionTrue})
	}
	return all
}

func nodeClass(name string) *v1alpha1.OxideNodeClass {
	return &v1alpha1.OxideNodeClass{ObjectMeta: named("", name), Status: v1alpha1.OxideNodeClassStatus{Conditions: conditions("Ready")}}
}

func classRef() *karpv1.NodeClassReference {
	return &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: "default"}
}

func nodePool(name string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: named("", name), Status: karpv1.NodePoolStatus{Conditions: conditions("Ready", karpv1.ConditionTypeValidationSucceeded, karpv1.ConditionTypeNodeClassReady)}}
	pool.Spec.Template.Spec.NodeClassRef = classRef()
	return pool
}

// machine launches a 2-4 instance with a 10 GiB disk, as a cluster's provider would.
func (w *world) machine(id, claimName string) oxide.Instance {
	w.t.Helper()
	return w.Launch(w.t, oxidetest.Spec(markOf(id, ownership.NodeClaim, claimName)))
}

// karpenterNode launches an instance of ours and returns its NodeClaim and Node, not yet in the cluster.
func (w *world) karpenterNode(name string) (*karpv1.NodeClaim, *corev1.Node, oxide.Instance) {
	instance := w.machine(clusterID, name)
	n := node(name, ownership.ProviderID(instance.ID))
	n.Labels[karpv1.NodePoolLabelKey] = "default"
	claim := &karpv1.NodeClaim{ObjectMeta: named("", name), Spec: karpv1.NodeClaimSpec{NodeClassRef: classRef()}}
	claim.Status = karpv1.NodeClaimStatus{
		NodeName: name, ProviderID: n.Spec.ProviderID,
		Conditions: conditions(karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized),
	}
	return claim, n, instance
}

// address allocates a floating IP and attaches it, if holderID is set.
func (w *world) address(name, description, holderID string) oxide.FloatingIP {
	w.t.Helper()
	ip, err := w.Client.FloatingIPCreate(w.t.Context(), oxide.FloatingIPCreate{Name: name, Description: description, Pool: oxide.PoolSelector{Version: oxide.IPv4}})
	if err == nil && holderID != "" {
		ip, err = w.Client.FloatingIPAttach(w.t.Context(), ip.ID, holderID)
	}
	w.must(err)
	return ip
}

func service(name string, ips ...oxide.FloatingIP) *corev1.Service {
	s := &corev1.Service{ObjectMeta: named("shop", name)}
	s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}}
	for _, ip := range ips {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip.IP.String()})
	}
	return s
}

// addService keeps the status, which a create would drop.
func (w *world) addService(s *corev1.Service) {
	w.t.Helper()
	wanted := s.Status
	w.add(s)
	s.Status = wanted
	w.must(w.kube.Status().Update(w.t.Context(), s))
}

// addRule adds a rule that allows a TCP port from anywhere.
func (w *world) addRule(name, description, port string) {
	w.t.Helper()
	rules, err := w.Client.VPCFirewallRulesView(w.t.Context(), "default")
	w.must(err)
	_, err = w.Client.VPCFirewallRulesUpdate(w.t.Context(), "default", append(rules, oxide.FirewallRule{
		Name: name, Description: description, Status: oxide.RuleEnabled, Direction: oxide.Inbound, Action: oxide.Allow, Priority: 100,
		Targets: []oxide.FirewallEndpoint{{Type: oxide.EndpointVPC, Value: "default"}},
		Filters: oxide.FirewallFilters{Ports: []string{port}, Protocols: []oxide.FirewallProtocol{{Type: "tcp"}}},
	}))
	w.must(err)
}

// controller is a Deployment as a chart renders it, with more variables as name, value pairs.
func controller(name string, variables ...string) *appsv1.Deployment {
	fromSecret := func(key string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "oxide-credentials"}, Key: key}}
	}
	env := []corev1.EnvVar{{Name: "OXIDE_HOST", ValueFrom: fromSecret("oxide-host")}, {Name: "OXIDE_PROJECT", ValueFrom: fromSecret("oxide-project")}}
	for i := 0; i < len(variables); i += 2 {
		env = append(env, corev1.EnvVar{Name: variables[i], Value: variables[i+1]})
	}
	d := &appsv1.Deployment{ObjectMeta: named("kube-system", name), Status: appsv1.DeploymentStatus{Replicas: 2, ReadyReplicas: 2}}
	d.Labels[cluster.NameLabel] = name
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: name, Env: env}}
	return d
}

func credentials(host, project, token string) *corev1.Secret {
	return values.Secret("kube-system", "oxide-credentials", host, project, oxide.Token(token))
}

func (w *world) install(token string, provider, ccm *appsv1.Deployment) {
	w.add(credentials(testHost, w.Rack.Project(), token), provider, ccm)
}

func provider(variables ...string) *appsv1.Deployment {
	return controller(cluster.ProviderName, variables...)
}
func ccm(variables ...string) *appsv1.Deployment { return controller(cluster.CCMName, variables...) }

func pod(name, nodeName string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: named("shop", name), Spec: corev1.PodSpec{NodeName: nodeName}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
	if nodeName == "" {
		p.Status.Phase = corev1.PodPending
	}
	return p
}

func (w *world) event(about client.Object, source, reason, message string, age time.Duration) *corev1.Event {
	e := &corev1.Event{
		ObjectMeta: named("shop", about.GetName()+"."+age.String()), InvolvedObject: corev1.ObjectReference{Name: about.GetName(), UID: about.GetUID()},
		Source: corev1.EventSource{Component: source}, Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		LastTimestamp: metav1.NewTime(w.Clock.Now().Add(-age)),
	}
	if reason == "Nominated" {
		e.Type = corev1.EventTypeNormal
	}
	return e
}
