package corepatch

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	static "sigs.k8s.io/karpenter/pkg/controllers/static/provisioning"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
)

// refusedStaticPool has had its one replica refused just now, on a rack with no room.
func refusedStaticPool(t *testing.T) (c *core, paused client.Client) {
	c = newCore(t, 1, false)
	c.pool.Spec.Replicas = new(int64(1))
	must(t, c.kube.Update(c.ctx, c.pool))
	if _, err := c.provider.Create(c.ctx, c.claim(requirement(corev1.LabelInstanceTypeStable, "4-16"))); !karpcloud.IsInsufficientCapacityError(err) {
		t.Fatalf("Create = %v, want a refusal", err)
	}
	return c, PauseStaticNodePools(c.kube, c.provider.Offerings.LastRefusal, c.Clock)
}

// makesAReplica runs one pass of the controller of static NodePools.
func (c *core) makesAReplica(kube client.Client) bool {
	_, err := static.NewController(kube, c.cluster, &kubetest.Recorder{}, c.provider, nil, c.Clock, nil, nil).Reconcile(c.ctx, c.pool)
	var claims karpv1.NodeClaimList
	must(c.t, c.kube.List(c.ctx, &claims))
	if (err == nil) != (len(claims.Items) == 1) {
		c.t.Errorf("the pass made %d claims and returned %v, so it would not be tried again", len(claims.Items), err)
	}
	return len(claims.Items) == 1
}

func TestAStaticNodePoolPausesAfterARefusal(t *testing.T) {
	unpatched, _ := refusedStaticPool(t)
	c, paused := refusedStaticPool(t)
	wantPatchToMatter(t, !unpatched.makesAReplica(unpatched.kube), !c.makesAReplica(paused))
	if c.Clock.Step(10 * time.Second); !c.makesAReplica(paused) {
		t.Error("no claim is made after the pause")
	}
}

func TestThePauseDoesNotHoldUpClaimsForPods(t *testing.T) {
	c, paused := refusedStaticPool(t)
	must(t, paused.Create(injection.WithControllerName(c.ctx, c.provisioner(paused).Name()), c.claim(nil)))
}
