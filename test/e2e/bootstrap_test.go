//go:build e2e

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const (
	bootstrapTalosConfig = `version: v1alpha1
machine: {type: worker, token: trustd.0123456789abcdef}
cluster:
  controlPlane: {endpoint: %q}
  ca: {crt: %q}
`
	// bootstrapTemplate joins K3s by a file of the user's own making.
	bootstrapTemplate = `#!/bin/sh
set -e
mkdir -p /etc/rancher/k3s
cat >/etc/rancher/k3s/config.yaml <<'END'
server: {{ toJSON .Endpoint }}
token: {{ toJSON .Token }}
kubelet-arg: {{ toJSON .KubeletFlags }}
END
systemctl start k3s-agent
`
)

var bootstrapTaints = []corev1.Taint{
	{Key: "team", Value: "1e3", Effect: corev1.TaintEffectNoSchedule},
	{Key: "example.com/agent-not-ready", Effect: corev1.TaintEffectNoSchedule},
}

func bootstrapSecret(name, value string) (*corev1.Secret, *v1alpha1.SecretKeyRef) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}, StringData: map[string]string{"value": value}}
	return secret, &v1alpha1.SecretKeyRef{Name: name, Key: "value"}
}

// bootstrapPool asks for one node of a NodeClass, with a taint, a startup taint and awkward labels.
func (s *sim) bootstrapPool(nodeClass *v1alpha1.OxideNodeClass) {
	s.t.Helper()
	pool := newNodePool(nodeClass.Name, "4-16")
	pool.Spec.Template.Labels = map[string]string{"public": "no", "node-role.kubernetes.io/web": ""}
	pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints = bootstrapTaints[:1], bootstrapTaints[1:]
	deployment := newDeployment(nodeClass.Name, 1, "1", "1Gi")
	deployment.Spec.Template.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: pool.Name}
	deployment.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpExists}}
	s.create(nodeClass, pool, deployment)
}

func (s *sim) bootstrapAwaitNode(pool string) (claim karpv1.NodeClaim, node *corev1.Node) {
	s.t.Helper()
	s.eventually("a node of "+pool+" is registered", func() error {
		for _, claim = range s.claims() {
			if claim.Labels[karpv1.NodePoolLabelKey] == pool && claim.StatusConditions().IsTrue(karpv1.ConditionTypeRegistered) {
				return nil
			}
		}
		return errors.New("none is")
	})
	node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}}
	s.refresh(node)
	return claim, node
}

func (s *sim) bootstrapTokens() int {
	s.t.Helper()
	var secrets corev1.SecretList
	s.must(s.Client.List(s.ctx, &secrets, client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}))
	return len(secrets.Items)
}

func TestEveryFamilyJoins(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{AgentToken: "shared-token"})
	talosSecret, talosConfig := bootstrapSecret("talos", fmt.Sprintf(bootstrapTalosConfig, s.Config.Host, base64.StdEncoding.EncodeToString(s.Config.CAData)))
	tokenSecret, sharedToken := bootstrapSecret("agent-token", "shared-token\n")
	s.create(talosSecret, tokenSecret)

	// On loopback the API server publishes no address, so agents are told it.
	families := map[string]v1alpha1.Bootstrap{
		"kubeadm":     {Family: v1alpha1.FamilyKubeadm},
		"rke2":        {Family: v1alpha1.FamilyRKE2, Endpoint: s.Config.Host},
		"rke2-shared": {Family: v1alpha1.FamilyRKE2, Endpoint: s.Config.Host, TokenSecretRef: sharedToken},
		"k3s":         {Family: v1alpha1.FamilyK3s, Endpoint: s.Config.Host},
		"talos":       {Family: v1alpha1.FamilyTalos, TalosConfigSecretRef: talosConfig},
		"custom":      {Family: v1alpha1.FamilyCustom, Template: bootstrapTemplate},
	}
	for name, settings := range families {
		nodeClass := newNodeClass(name)
		nodeClass.Spec.Bootstrap = settings
		nodeClass.Spec.Kubelet = v1alpha1.Kubelet{MaxPods: new(int32(42)), SystemReserved: corev1.ResourceList{"memory": resource.MustParse("1Gi")}}
		if settings.Family != v1alpha1.FamilyCustom {
			nodeClass.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "kubelet", Size: resource.MustParse("200Gi"), KubeletStorage: true}}
		}
		if settings.Family != v1alpha1.FamilyCustom && settings.Family != v1alpha1.FamilyTalos {
			nodeClass.Spec.UserData = "#cloud-config\r\nruncmd: [date]\r\nwrite_files: [{path: /etc/motd, content: café}]\r\n"
		}
		s.bootstrapPool(nodeClass)
	}
	for name := range families {
		t.Run(name, func(t *testing.T) { s.in(t).bootstrapWantNodeAsPredicted(name) })
	}
	s.awaitClaims(len(families))
	s.eventually("the join tokens are gone", func() error { return want("tokens", s.bootstrapTokens(), 0) })

	s.patch(tokenSecret, `{"stringData":{"value":"rotated"}}`)
	s.consistently("a rotated token drifts no node", 12*time.Second, func() error {
		for _, claim := range s.claims() {
			if claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted) {
				return fmt.Errorf("%s has drifted", claim.Name)
			}
		}
		return nil
	})
}

func (s *sim) bootstrapWantNodeAsPredicted(pool string) {
	claim, node := s.bootstrapAwaitNode(pool)
	// With this label Karpenter adds no taint, so those on the node came from its kubelet.
	s.must(want("do-not-sync-taints", node.Labels[karpv1.NodeDoNotSyncTaintsLabelKey], "true"))
	for _, taint := range bootstrapTaints {
		s.must(want("has the taint "+taint.ToString(), slices.Contains(node.Spec.Taints, taint), true))
	}
	for _, name := range []corev1.ResourceName{"cpu", "memory", "pods", "ephemeral-storage"} {
		predicted, got := claim.Status.Allocatable[name], node.Status.Allocatable[name]
		if got.Cmp(predicted) < 0 || got.AsApproximateFloat64() > 1.1*predicted.AsApproximateFloat64() {
			s.t.Errorf("allocatable %s is %s, and %s was predicted", name, &got, &predicted)
		}
	}

	s.eventually("an agent has removed the startup taint", func() error {
		s.refresh(node)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint == bootstrapTaints[1] })
		return s.Client.Update(s.ctx, node)
	})
	s.awaitPods(pool, 1)
}

func TestStartupTaintRemovedBeforeRegistrationStaysRemoved(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Latency.Boot = 10 * time.Second })})
	s.bootstrapPool(newNodeClass("default"))
	s.eventually("an instance is launched", func() error {
		claims := s.claims()
		return want("launched", len(claims) == 1 && claims[0].Status.ProviderID != "", true)
	})
	s.Provider.Kill()

	s.eventually("an agent has removed the startup taint", func() error {
		nodes := s.nodes()
		if len(nodes) == 0 {
			return errors.New("there is no node")
		}
		node := &nodes[0]
		for _, taint := range append(bootstrapTaints, karpv1.UnregisteredNoExecuteTaint) {
			s.must(want("the kubelet registered "+taint.ToString(), slices.Contains(node.Spec.Taints, taint), true))
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint == bootstrapTaints[1] })
		return s.Client.Update(s.ctx, node)
	})
	s.must(s.Provider.Restart())
	// A claim is initialised only while its node has no startup taint.
	s.awaitClaims(1)
	s.awaitPods("default", 1)
}

func TestBadUserDataGivesNoNode(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	secret, ref := bootstrapSecret("user-data", "#cloud-config\npassword: hunter2\n  runcmd: [")
	s.create(secret)
	nodeClass := newNodeClass("default")
	nodeClass.Spec.UserDataSecretRef = ref
	s.bootstrapPool(nodeClass)

	awaitRefusal := func(text string) {
		t.Helper()
		s.eventually("the NodeClass says "+text, func() error {
			s.refresh(nodeClass)
			status := fmt.Sprint(nodeClass.Status.Conditions)
			s.must(want("the status shows the Secret", strings.Contains(status, "hunter2"), false))
			return want(status, strings.Contains(status, text) && nodeClass.StatusConditions().Root().IsFalse(), true)
		})
		s.must(errors.Join(want("instances", len(s.Rack.State().Instances), 0), want("tokens", s.bootstrapTokens(), 0)))
	}
	awaitRefusal("not valid YAML")
	s.patch(secret, `{"stringData":{"value":%q}}`, "#!/bin/sh\n"+strings.Repeat("# hunter2\n", 3000))
	awaitRefusal("the rack allows 32768")

	s.patch(secret, `{"stringData":{"value":%q}}`, "#!/bin/sh\nexit 1\n")
	s.eventually("a guest refuses to join", func() error {
		for _, instance := range s.Rack.State().Instances {
			console, _ := s.Rack.Console(instance.ID)
			return want(console, strings.Contains(console, "not joining"), true)
		}
		return errors.New("there is no instance")
	})
	s.must(errors.Join(want("nodes", len(s.nodes()), 0), want("tokens", s.bootstrapTokens(), 1)))

	s.remove(newNodePool("default"))
	s.eventually("the unused token is gone", func() error { return want("tokens", s.bootstrapTokens(), 0) })
}
