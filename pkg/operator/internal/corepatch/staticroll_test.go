package corepatch

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
)

// staticRoll is a NodePool of two replicas of 4 vCPUs, one of which has drifted.
type staticRoll struct {
	quota        int
	limit        string
	reserved     bool
	requirements []karpv1.NodeSelectorRequirementWithMinValues
	// The other replica is ready, unless it is one of these.
	booting, missing bool
}

func (r staticRoll) build(t *testing.T) *core {
	c := newCore(t, r.quota, r.reserved)
	c.addNode("4-16", "1", karpv1.ConditionTypeDrifted)
	if !r.missing {
		claim, node := c.addNode("4-16", "1")
		if r.booting {
			claim.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
			delete(node.Labels, karpv1.NodeInitializedLabelKey)
			must(t, c.kube.Status().Update(c.ctx, claim))
			must(t, c.kube.Update(c.ctx, node))
		}
	}
	c.pool.Spec.Replicas = new(int64(2))
	c.pool.Spec.Template.Spec.Requirements = append(requirement(corev1.LabelInstanceTypeStable, "4-16"), r.requirements...)
	if r.limit != "" {
		c.pool.Spec.Limits = karpv1.Limits{resources.Node: resource.MustParse(r.limit)}
	}
	must(t, c.kube.Update(c.ctx, c.pool))
	return c
}

var onlyReserved = requirement(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeReserved)

func TestStaticNodeIsNotRemovedFirstUnlessItsReplacementCanFollow(t *testing.T) {
	for name, test := range map[string]struct {
		staticRoll
		reason string
	}{
		"another cloud's label":       {staticRoll{quota: 64, limit: "2", requirements: requirement("karpenter.k8s.aws/instance-cpu", "4")}, "no instance type"},
		"a full rack, with no opt-in": {staticRoll{quota: 8, limit: "2"}, "no instance type"},
		"booting at the limit":        {staticRoll{quota: 64, limit: "2", booting: true}, "not ready yet"},
		"booting on a full rack":      {staticRoll{quota: 8, reserved: true, requirements: onlyReserved, booting: true}, "not ready yet"},
	} {
		t.Run(name, func(t *testing.T) {
			c, events := test.build(t), &kubetest.Recorder{}
			wantPatchToMatter(t, !c.removesFirst(c.kube), len(c.decide(PaceStaticRolls(c.kube, c.provider, events))) == 0)
			events.Want(t, "RollWaiting", test.reason)
		})
	}
}

func TestStaticRollLeavesTheLastPlaceToAMissingReplica(t *testing.T) {
	c := staticRoll{quota: 64, limit: "2", missing: true}.build(t)
	if commands := c.decide(PaceStaticRolls(c.kube, c.provider, &kubetest.Recorder{})); len(commands) > 0 {
		t.Errorf("the commands are %v", commands)
	}
}

func TestStaticRollGoesOnWhereItCan(t *testing.T) {
	for name, test := range map[string]struct {
		staticRoll
		first bool
	}{
		"at the limit":               {staticRoll{quota: 64, limit: "2"}, true},
		"on a full rack":             {staticRoll{quota: 8, reserved: true, requirements: onlyReserved}, true},
		"a replica that never fits":  {staticRoll{quota: 4, limit: "2", reserved: true, requirements: onlyReserved, missing: true}, true},
		"with room, while one boots": {staticRoll{quota: 64, limit: "3", booting: true}, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := test.build(t)
			commands := c.decide(PaceStaticRolls(c.kube, c.provider, &kubetest.Recorder{}))
			if len(commands) != 1 || (commands[0].TerminateFirstReason != "") != test.first {
				t.Errorf("the commands are %v", commands)
			}
		})
	}
}

func TestOnlyDisruptionIsShownTheBudgetOfAWaitingRoll(t *testing.T) {
	c := staticRoll{quota: 8, limit: "2"}.build(t)
	c.later(0)
	var nodePools karpv1.NodePoolList
	must(t, PaceStaticRolls(c.kube, c.provider, &kubetest.Recorder{}).List(c.ctx, &nodePools, client.UnsafeDisableDeepCopy))
	if budgets := nodePools.Items[0].Spec.Disruption.Budgets; len(budgets) != 1 {
		t.Errorf("the budgets are %v", budgets)
	}
}
