//go:build guest && linux

package guest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestRealNodeJoinsAndComesBackFromAReboot(t *testing.T) {
	l := startLab(t)
	instance := l.launch("testdata/user-data.mime")
	// Read now, the claim holds nothing but the prediction.
	var predicted corev1.ResourceList
	l.await("the claim is launched", func() bool {
		predicted = l.claim().Status.Allocatable
		return predicted != nil
	})
	v := l.boot(instance)
	l.await("the claim is initialised", func() bool {
		if strings.Contains(v.console(), "not joining") {
			t.Fatal("the user data failed")
		}
		return l.claim().StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
	})

	node := l.node(instance.Hostname)
	if node.Spec.ProviderID != "oxide://"+instance.ID || node.Labels[corev1.LabelInstanceTypeStable] != "2-8" || node.Labels["public"] != "no" {
		t.Errorf("the provider ID is %q and the labels are %v", node.Spec.ProviderID, node.Labels)
	}
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: instance.NICs[0].IPv4.String()}) {
		t.Errorf("the cloud controller manager did not set the address: %v", node.Status.Addresses)
	}
	if !slices.Contains(node.Spec.Taints, corev1.Taint{Key: "team", Value: "1e3", Effect: corev1.TaintEffectNoSchedule}) {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
	wantAllocatable(t, predicted, node.Status.Allocatable)
	mounts := []string{
		fmt.Sprintf("/srv/data is xfs on %.20s", instance.Disks[1].Name),
		fmt.Sprintf("/var/lib/kubelet is ext4 on %.20s", instance.Disks[2].Name),
		fmt.Sprintf("/var/lib/containerd is ext4 on %.20s", instance.Disks[2].Name),
	}
	v.wantOnConsole(append(mounts, "runcmd read: café", "the script ran before the join", "authorised: ops key", "boots on the data disk: 1")...)
	l.await("the join token is gone", func() bool {
		var secrets corev1.SecretList
		l.must(l.Client.List(t.Context(), &secrets, client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}))
		return len(secrets.Items) == 0
	})

	v.powerCycle()
	l.await("the node is back", func() bool {
		now := l.node(node.Name)
		return now.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID && isReady(now) && strings.Contains(v.console(), "boots on the data disk")
	})
	v.wantOnConsole(append(mounts, "boots on the data disk: 2")...)
	wantAllocatable(t, predicted, l.node(node.Name).Status.Allocatable)
}

func TestRealNodeDoesNotJoinAfterAFailedScript(t *testing.T) {
	l := startLab(t)
	v := l.boot(l.launch("testdata/failing.sh"))
	l.await("the guest gives up", func() bool { return strings.Contains(v.console(), "karpenter: not joining") })
	v.wantOnConsole("the script is about to fail", "Runparts: 1 failures")
	var nodes corev1.NodeList
	l.must(l.Client.List(t.Context(), &nodes))
	if len(nodes.Items) > 0 {
		t.Errorf("%s joined", nodes.Items[0].Name)
	}
}

func wantAllocatable(t *testing.T, predicted, reported corev1.ResourceList) {
	t.Helper()
	for name, tolerance := range map[corev1.ResourceName]float64{"cpu": 0.02, "memory": 0.02, "pods": 0, "ephemeral-storage": 0.10} {
		want, got := predicted[name], reported[name]
		excess := got.AsApproximateFloat64()/want.AsApproximateFloat64() - 1
		t.Logf("allocatable %s: predicted %s, reported %s (%+.2f%%)", name, &want, &got, 100*excess)
		if got.Cmp(want) < 0 || excess > tolerance {
			t.Errorf("allocatable %s should be 0 to %.0f%% above the prediction", name, 100*tolerance)
		}
	}
}

func (l *lab) claim() *karpv1.NodeClaim {
	l.t.Helper()
	var claims karpv1.NodeClaimList
	l.must(l.Client.List(l.t.Context(), &claims))
	if len(claims.Items) != 1 {
		l.t.Fatalf("there are %d NodeClaims", len(claims.Items))
	}
	return &claims.Items[0]
}

func (l *lab) node(name string) *corev1.Node {
	l.t.Helper()
	node := &corev1.Node{}
	l.must(l.Client.Get(l.t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
