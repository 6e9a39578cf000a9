package corepatch

import (
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestANodeFromBeforeTheOptInIsRemovedFirstOnceRelabelled(t *testing.T) {
	c := newCore(t, 4, false)
	claim, _ := c.addNode("4-16", "3", karpv1.ConditionTypeDrifted)
	c.class.Spec.ReservedCapacity = true
	c.class.Generation++
	must(t, c.kube.Update(c.ctx, c.class))
	without := c.removesFirst(c.kube)

	check, err := c.provider.Offerings.CheckReplacement(c.ctx, claim, c.pool, c.class)
	must(t, err)
	must(t, RelabelAsReserved(c.ctx, c.kube, claim, check.ReservationID))
	wantPatchToMatter(t, without, c.removesFirst(c.kube))
}
