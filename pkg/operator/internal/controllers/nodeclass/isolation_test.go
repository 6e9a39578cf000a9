package nodeclass

import (
	"context"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func TestAnUndecodableValueIsNamedAndDriftsNoNode(t *testing.T) {
	f := newFixture(t, "kubelet: {maxPods: 50}")
	f.reconcile()
	claim := f.launch("a")
	// This is the first read after an upgrade, with the conditions that the older release wrote.
	f.class.Spec.Kubelet.MaxPods = nil
	f.class.Annotations[v1alpha1.AnnotationUndecodable] = "spec.kubelet.maxPods is wrong."
	if reason := drift.Reason(f.class, claim); reason != "" {
		t.Errorf("the node drifts with %s", reason)
	}
	f.edit(func(*v1alpha1.OxideNodeClassSpec) {})
	f.wantCondition(v1alpha1.ConditionBootstrapReady, metav1.ConditionFalse, "InvalidValue: spec.kubelet.maxPods is wrong.")
}

// secretReader calls before when a Secret called slow is read.
type secretReader struct {
	client.Reader
	before func()
}

func (r secretReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if key.Name == "slow" {
		r.before()
	}
	return r.Reader.Get(ctx, key, object, opts...)
}

const withSlowSecret = "userDataSecretRef: {name: slow, key: data}"

func TestAPanicBecomesACondition(t *testing.T) {
	f := newFixture(t, withSlowSecret)
	f.controller.Bootstrap.Reader = secretReader{f.kube, func() { panic("a fault") }}
	f.reconcile()
	f.wantCondition(v1alpha1.ConditionBootstrapReady, metav1.ConditionFalse, "InternalError")
	f.wantCondition(v1alpha1.ConditionImageReady, metav1.ConditionTrue, "")
}

func TestAPassThatHangsHoldsUpNoOther(t *testing.T) {
	f := newFixture(t, "")
	slow := f.add("slow", withSlowSecret)
	hanging, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	f.controller.Bootstrap.Reader = secretReader{f.kube, func() { close(hanging); <-release }}
	go func() {
		_, err := f.controller.Reconcile(t.Context(), slow)
		done <- err
	}()
	<-hanging
	f.later(time.Second)
	close(release)
	f.must(<-done)
	f.wantReady()
}
