//go:build e2e

package e2e

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestAFixedHolderIsStoppedForItsFailoverAndStartedAgain(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: withFixedNodes(2), Without: cluster.CRDs, CCM: cluster.Extra{Args: []string{"--stop-failed-holders"}}})
	service := newLoadBalancer("web", 443)
	s.create(service)
	_, holder := s.awaitHolder(service)
	s.must(errors.Join(s.Rack.Stick(rack.Stuck{State: rack.Failed}), s.Rack.FailInstance(holder.Name)))
	s.awaitEvent("FailedHolderStopped", holder.Name)
	s.awaitEvent("InstanceStarted", holder.Name, "stopped")

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: holder.Name}}
	s.eventually("it runs, with no annotation left", func() error {
		s.refresh(node)
		return errors.Join(want("state", s.instanceOf(node.Spec.ProviderID).State, rack.Running), want("annotation", node.Annotations["k8s.oxide/stopped-by-controller"], ""))
	})
	_, next := s.awaitHolder(service)
	s.must(want("the address has moved", next.ID != holder.ID, true))
}
