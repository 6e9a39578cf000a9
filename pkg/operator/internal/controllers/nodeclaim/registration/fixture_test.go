package registration

import (
	"fmt"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

var shape = instancetype.Shape{CPUs: 2, MemoryGiB: 4}

type fixture struct {
	*oxidetest.Env
	controller *Controller
	kube       client.Client
	t          *testing.T
	recorder   *kubetest.Recorder
	launches   int
}

func newFixture(t *testing.T, settings Settings) *fixture {
	class := &v1alpha1.OxideNodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default", Generation: 1}}
	class.Spec.BootDisk.Size = resource.MustParse("40Gi")
	class.Spec.Bootstrap.TokenSecretRef = &v1alpha1.SecretKeyRef{Name: "join", Key: "token"}
	class.Spec.UserDataSecretRef = &v1alpha1.SecretKeyRef{Name: "join", Key: "script"}
	class.Status.Image = &v1alpha1.ResolvedImage{ID: "image"}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "karpenter", Name: "join"}, Data: map[string][]byte{
		"token": []byte("formless\n"), "script": []byte("#!/bin/sh -x\nregistry-login 'hunter2hunter2'\n"),
	}}
	kube := fake.NewClientBuilder().WithStatusSubresource(class).WithObjects(class, secret).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Node{}, "spec.providerID", func(o client.Object) []string { return []string{o.(*corev1.Node).Spec.ProviderID} }).Build()
	f := &fixture{Env: oxidetest.New(t), t: t, kube: kube, recorder: &kubetest.Recorder{}}
	f.controller = NewController(Config{
		Settings: settings, Kube: kube, Secrets: kube, Namespace: "karpenter", Rack: f.Client,
		Recorder: f.recorder, Clock: f.Clock, Registerer: prometheus.NewRegistry(),
	})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	oxidetest.Must(f.t, err)
}

func (f *fixture) step(d time.Duration) { f.Clock.Step(d) }

func (f *fixture) class() *v1alpha1.OxideNodeClass {
	class := &v1alpha1.OxideNodeClass{}
	f.must(f.kube.Get(f.t.Context(), client.ObjectKey{Name: "default"}, class))
	return class
}

func (f *fixture) record() v1alpha1.ImageRecord {
	if record := f.class().Status.ImageRecord("image"); record != nil {
		return *record
	}
	return v1alpha1.ImageRecord{}
}

// launch makes a claim whose running instance has the claim's name.
func (f *fixture) launch() *karpv1.NodeClaim {
	f.launches++
	name, now := fmt.Sprint("claim-", f.launches), metav1.NewTime(f.Clock.Now())
	instance, err := f.Rack.AddInstance(rack.InstanceSpec{Name: name})
	f.must(err)
	predicted := instancetype.New(f.class(), shape, nil)
	claim := &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: now, Labels: shape.Labels(), Annotations: drift.Annotations(f.class(), "subnet")},
		Spec:       karpv1.NodeClaimSpec{NodeClassRef: &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: "default"}},
		Status: karpv1.NodeClaimStatus{
			ProviderID: ownership.ProviderID(instance.ID), Capacity: predicted.Capacity, Allocatable: predicted.Allocatable(),
			Conditions: []status.Condition{{Type: karpv1.ConditionTypeLaunched, Status: metav1.ConditionTrue, LastTransitionTime: now}},
		},
	}
	f.must(f.kube.Create(f.t.Context(), claim))
	return claim
}

// addNode makes a node that has the given MiB of memory, and keeps 484 MiB and extra more from pods.
func (f *fixture) addNode(claim *karpv1.NodeClaim, memory, extra int64) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Name}, Status: corev1.NodeStatus{
		Capacity:    corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(memory<<20, resource.BinarySI)},
		Allocatable: corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity((memory-484-extra)<<20, resource.BinarySI)},
		NodeInfo:    corev1.NodeSystemInfo{KubeletVersion: "v1.34.3"},
	}}
	node.Spec.ProviderID = claim.Status.ProviderID
	f.must(f.kube.Create(f.t.Context(), node))
	return node
}

func (f *fixture) join(claim *karpv1.NodeClaim, memory, extra int64) *corev1.Node {
	node := f.addNode(claim, memory, extra)
	claim.Status.NodeName = node.Name
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	f.must(f.kube.Update(f.t.Context(), claim))
	f.reconcile(claim)
	return node
}

func (f *fixture) reconcile(claim *karpv1.NodeClaim) time.Duration {
	f.t.Helper()
	result, err := f.controller.Reconcile(f.t.Context(), claim)
	f.must(err)
	return result.RequeueAfter
}

// timeOut lets the claims run out of time together.
func (f *fixture) timeOut(claims ...*karpv1.NodeClaim) {
	f.step(coreTimeout)
	for _, claim := range claims {
		f.controller.BeforeDelete(f.t.Context(), claim)
	}
}

const usualMemory = 3911
