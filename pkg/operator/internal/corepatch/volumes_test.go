package corepatch

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func (c *core) optIn() {
	must(c.t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(c.pool), c.pool))
	c.pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: volumeset.Label, Operator: corev1.NodeSelectorOpExists}}
	must(c.t, c.kube.Update(c.ctx, c.pool))
}

func TestAPodThatNamesAVolumeSetKeepsNoOtherFromItsNode(t *testing.T) {
	c := newCore(t, 64, false)
	c.optIn()
	must(t, c.kube.Create(c.ctx, volumeset.NewVolume("data", "db", oxide.Disk{Meta: oxide.Meta{ID: "id", Name: "data"}})))
	c.addPod("intruder", "", "3")
	c.addPod("other", "", "1")
	intruder := &corev1.Pod{}
	must(t, c.kube.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: "intruder"}, intruder))
	intruder.Spec.NodeSelector = map[string]string{volumeset.Label: "db"}
	must(t, c.kube.Update(c.ctx, intruder))

	launchesAnOrdinaryNode := func(kube client.Client) bool {
		claims := c.provision(kube)
		return len(claims) == 1 && claims[0].Labels[volumeset.Label] != "db"
	}
	wantPatchToMatter(t, launchesAnOrdinaryNode(c.kube), launchesAnOrdinaryNode(HideUnservablePods(c.kube)))
}
