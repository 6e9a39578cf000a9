package corepatch

import (
	"context"
	"errors"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
)

func TestConsolidationsReplacementIsLaunchedOnDemand(t *testing.T) {
	c := newCore(t, 64, false)
	c.addNode("16-64", "1", karpv1.ConditionTypeConsolidatable)
	commands := c.decide(c.kube)
	if len(commands) != 1 || len(commands[0].Replacements) != 1 {
		t.Fatalf("consolidation decided on %v, want one smaller node", commands)
	}
	asked := commands[0].Replacements[0].ToNodeClaim().Spec.Requirements
	launches := func(provider karpcloud.CloudProvider) bool {
		created, err := provider.Create(c.ctx, c.claim(asked))
		return err == nil && created.Labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeOnDemand
	}
	wantPatchToMatter(t, launches(c.provider), launches(SpotAsOnDemand(c.provider, c.kube)))
}

func TestANodePoolThatRequiresSpotGetsNoNode(t *testing.T) {
	c := newCore(t, 64, false)
	spot := requirement(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)
	c.pool.Spec.Template.Spec.Requirements = spot
	must(t, c.kube.Update(c.ctx, c.pool))
	_, err := SpotAsOnDemand(c.provider, c.kube).Create(c.ctx, c.claim(spot))
	if !karpcloud.IsInsufficientCapacityError(err) || !strings.Contains(err.Error(), "No instance type meets") {
		t.Errorf("Create = %v, want a refusal for want of a shape", err)
	}
}

type unreadable struct{ client.Reader }

func (unreadable) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return context.DeadlineExceeded
}

func TestANodePoolThatCannotBeReadIsNoRefusal(t *testing.T) {
	c := newCore(t, 64, false)
	_, err := SpotAsOnDemand(c.provider, unreadable{}).Create(c.ctx, c.claim(requirement(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)))
	if !errors.Is(err, context.DeadlineExceeded) || karpcloud.IsInsufficientCapacityError(err) {
		t.Errorf("Create = %v, want an error that Karpenter retries", err)
	}
}
