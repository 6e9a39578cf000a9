package bootstrap

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// testCluster counts the provider's reads, and fails them while outage is set.
type testCluster struct {
	client.Client
	t        *testing.T
	clock    *clocktesting.FakeClock
	provider *Provider
	reads    int
	outage   error
}

func (c *testCluster) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	c.reads++
	if c.outage != nil {
		return c.outage
	}
	return c.Client.Get(ctx, key, object, options...)
}

func newTestCluster(t *testing.T, objects ...client.Object) *testCluster {
	c := &testCluster{t: t, Client: fake.NewClientBuilder().WithObjects(objects...).Build(), clock: clocktesting.NewFakeClock(time.Unix(1e9, 0))}
	c.provider = NewProvider(Options{Client: c.Client, Reader: c, Namespace: "karpenter", Clock: c.clock})
	return c
}

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func published(t *testing.T) []client.Object {
	ca := testdata(t, "ca.crt")
	return []client.Object{
		&corev1.ConfigMap{ObjectMeta: meta("kube-public", "cluster-info"), Data: map[string]string{"kubeconfig": fmt.Sprintf(
			"{apiVersion: v1, kind: Config, clusters: [{name: '', cluster: {server: 'https://lb.example:443', certificate-authority-data: %s}}]}",
			base64.StdEncoding.EncodeToString(ca))}},
		&corev1.ConfigMap{ObjectMeta: meta("kube-system", "kube-root-ca.crt"), Data: map[string]string{"ca.crt": string(ca)}},
		&discoveryv1.EndpointSlice{
			ObjectMeta: meta("default", "kubernetes"),
			Ports:      []discoveryv1.EndpointPort{{Port: new(int32(6443))}},
			Endpoints: []discoveryv1.Endpoint{
				{Addresses: []string{"fd00::1"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
				{Addresses: []string{"fd00::2"}},
			},
		},
	}
}

func nodeClass(settings v1alpha1.Bootstrap) *v1alpha1.OxideNodeClass {
	return &v1alpha1.OxideNodeClass{Spec: v1alpha1.OxideNodeClassSpec{Bootstrap: settings}}
}

var kubeadmClass = nodeClass(v1alpha1.Bootstrap{Family: v1alpha1.FamilyKubeadm})

func (c *testCluster) userData(class *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim) string {
	c.t.Helper()
	data, err := c.provider.UserData(c.t.Context(), class, claim, Node{Name: "node"})
	check(c.t, err)
	return string(data)
}

func (c *testCluster) tokens() []corev1.Secret {
	var secrets corev1.SecretList
	check(c.t, c.List(c.t.Context(), &secrets, client.HasLabels{TokenOwnerLabel}))
	return secrets.Items
}

func TestTokenOutlivesTheRegistrationWindowWheneverTheLaunchComes(t *testing.T) {
	c := newTestCluster(t, published(t)...)
	c.clock.Step(6 * 7 * 24 * time.Hour)
	first := c.userData(kubeadmClass, testClaim())
	for _, wait := range []time.Duration{0, 4 * time.Minute, 12 * time.Minute, 2 * time.Hour} {
		c.clock.Step(wait)
		if c.userData(kubeadmClass, testClaim()) != first || len(c.tokens()) != 1 {
			t.Fatalf("after %v a repeated launch got other user data or another token", wait)
		}
		data := c.tokens()[0].Data
		expires, err := time.Parse(time.RFC3339, string(data["expiration"]))
		check(t, err)
		if left := expires.Sub(c.clock.Now()); left < 20*time.Minute || left > 30*time.Minute {
			t.Errorf("after %v the token has %v left", wait, left)
		}
		if !strings.Contains(first, fmt.Sprintf("tlsBootstrapToken: %s.%s", data["token-id"], data["token-secret"])) || data["usage-bootstrap-signing"] != nil {
			t.Errorf("the Secret holds %q", data)
		}
	}
}

func TestSomeoneElsesTokenWithOurIDIsNeitherUsedNorChanged(t *testing.T) {
	foreign, err := newTokenSecret(&karpv1.NodeClaim{}, tokenID(testClaim().UID, 0), "other", time.Unix(0, 0))
	check(t, err)
	foreign.Labels = nil
	c := newTestCluster(t, append(published(t), foreign)...)
	before := foreign.ResourceVersion
	first := c.userData(kubeadmClass, testClaim())
	check(t, c.Get(t.Context(), client.ObjectKeyFromObject(foreign), foreign))
	if strings.Contains(first, string(foreign.Data["token-secret"])) || foreign.ResourceVersion != before || c.userData(kubeadmClass, testClaim()) != first {
		t.Errorf("the foreign token is now %v, and the user data is:\n%s", foreign, first)
	}
}

func TestBurstGivesEachNodeItsOwnTokenOnOneRead(t *testing.T) {
	c := newTestCluster(t, published(t)...)
	seen := map[string]bool{}
	for i := range 100 {
		claim := testClaim()
		claim.UID = types.UID(fmt.Sprint(i))
		seen[regexp.MustCompile(`tlsBootstrapToken: [a-z0-9]{6}\.([a-z0-9]{16})\n`).FindStringSubmatch(c.userData(kubeadmClass, claim))[1]] = true
	}
	if len(seen) != 100 || c.reads != 1 {
		t.Errorf("%d tokens and %d reads", len(seen), c.reads)
	}
}

func TestEndpointAndCAAreDiscoveredUnlessSet(t *testing.T) {
	ca := string(testdata(t, "ca.crt"))
	for _, test := range []struct {
		settings v1alpha1.Bootstrap
		objects  []client.Object
		want     server
	}{
		{v1alpha1.Bootstrap{Family: "Kubeadm"}, published(t)[:1], server{"https://lb.example:443", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "K3s"}, published(t)[1:], server{"https://[fd00::2]:6443", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "RKE2"}, published(t)[1:], server{"https://[fd00::2]:9345", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "RKE2", Endpoint: "https://own"}, published(t)[1:2], server{"https://own", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "K3s", Endpoint: "https://own", CABundle: "\n" + strings.ReplaceAll(ca, "\n", "\r\n")}, nil, server{"https://own", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "Talos"}, nil, server{}},
		{v1alpha1.Bootstrap{Family: "Custom", Template: "{{ .Endpoint }}"}, published(t), server{"https://lb.example:443", []byte(ca)}},
		{v1alpha1.Bootstrap{Family: "Custom", Template: "{{ .NodeName }}"}, nil, server{}},
	} {
		got, err := newTestCluster(t, test.objects...).provider.findServer(t.Context(), test.settings, "node")
		if err != nil || got.endpoint != test.want.endpoint || string(got.ca) != string(test.want.ca) {
			t.Errorf("%+v: got %s and %q (%v)", test.settings, got.endpoint, got.ca, err)
		}
	}
}

func TestSharedTokenIsReadAgainAndNoOtherIsMade(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: meta("karpenter", "join"), Data: map[string][]byte{"token": []byte("\ufefffirst\r\n")}}
	c := newTestCluster(t, append(published(t), secret)...)
	class := nodeClass(v1alpha1.Bootstrap{Family: "RKE2", TokenSecretRef: &v1alpha1.SecretKeyRef{Name: "join", Key: "token"}})
	before := c.userData(class, testClaim())
	secret.Data["token"] = []byte("second")
	check(t, c.Update(t.Context(), secret))
	c.clock.Step(readLifetime + time.Second)
	after := c.userData(class, testClaim())
	if !strings.Contains(before, "::node:first\n") || !strings.Contains(after, "::node:second\n") || len(c.tokens()) > 0 {
		t.Errorf("%d tokens were made; before:\n%s\nafter:\n%s", len(c.tokens()), before, after)
	}
}

func TestValidateNamesWhatToMend(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: meta("karpenter", "data"), Data: map[string][]byte{
		"broken": []byte("hunter2"),
		"tight":  []byte("#!/bin/sh\n" + strings.Repeat("#", 28<<10)),
		"empty":  {},
		"huge":   make([]byte, 1<<20),
	}}
	ref := func(name, key string) *v1alpha1.SecretKeyRef { return &v1alpha1.SecretKeyRef{Name: name, Key: key} }
	type spec = v1alpha1.OxideNodeClassSpec
	for _, test := range []struct {
		change          func(*spec)
		reason, message string
	}{
		{func(s *spec) { s.UserDataSecretRef = ref("none", "a") }, ReasonSecretNotFound, "create it in the namespace karpenter"},
		{func(s *spec) { s.UserDataSecretRef = ref("data", "a") }, ReasonSecretNotFound, "has no key a"},
		{func(s *spec) { s.UserDataSecretRef = ref("data", "empty") }, ReasonInvalidSettings, "is empty"},
		{func(s *spec) { s.UserDataSecretRef = ref("data", "broken") }, ReasonInvalidUserData, "must start with"},
		{func(s *spec) { s.UserDataSecretRef = ref("data", "tight") }, ReasonUserDataTooLarge, "allows 32768"},
		{func(s *spec) { s.UserDataSecretRef = ref("data", "huge") }, ReasonUserDataTooLarge, "need 1048576"},
		{func(s *spec) { s.Bootstrap.TokenSecretRef = ref("data", "broken") }, ReasonInvalidSettings, "must hold a bootstrap token"},
		{func(s *spec) { s.Bootstrap.CABundle = "none" }, ReasonInvalidSettings, "caBundle"},
		{func(s *spec) { s.SSHKeys = []v1alpha1.SSHKey{{PublicKey: testKey[:40]}} }, ReasonInvalidSettings, "sshKeys[0]"},
		{func(s *spec) { s.Bootstrap.Family = "K3s" }, ReasonDiscoveryFailed, "set spec.bootstrap.endpoint"},
	} {
		t.Run(test.message, func(t *testing.T) {
			class := kubeadmClass.DeepCopy()
			test.change(&class.Spec)
			err := newTestCluster(t, published(t)[0], secret.DeepCopy()).provider.Validate(t.Context(), class, v1alpha1.Kubelet{})
			wantInvalid(t, err, test.reason, test.message)
		})
	}
}

func TestValidateMakesNoTokenAndDoesNotBlameTheUserForAnOutage(t *testing.T) {
	c := newTestCluster(t, published(t)...)
	if err := c.provider.Validate(t.Context(), kubeadmClass, v1alpha1.Kubelet{}); err != nil || len(c.tokens()) > 0 {
		t.Errorf("error %v, %d tokens", err, len(c.tokens()))
	}
	c.outage = errors.New("timeout")
	if err := c.provider.Validate(t.Context(), kubeadmClass, v1alpha1.Kubelet{}); !errors.Is(err, c.outage) {
		t.Errorf("got %#v", err)
	}
}
