package cloudprovider_test

import (
	"testing"

	"github.com/awslabs/operatorpkg/status"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func TestAClaimWithARandomSetLaunchesAndOneWithAnUnusedSetIsRefused(t *testing.T) {
	f := newFixture(t)
	f.must(f.config.Kube.Create(f.ctx, volumeset.NewVolume("data", "db", oxide.Disk{Meta: oxide.Meta{ID: "id", Name: "data"}})))
	ordinary, intruding := f.claim("4-16"), f.claim("4-16")
	ordinary.Labels[volumeset.Label], intruding.Labels[volumeset.Label] = "4711", "db"
	want(t, "the ordinary one's state", f.instanceOf(f.launch(ordinary)).State, rack.Running)
	f.wantRefused(intruding, "VolumesUnavailable")
	f.wantOnRack(1, 1)
}

func TestADrainedNodeGetsTimeToUnmountItsVolumes(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	volumeset.RecordAttachment(claim, volumeset.Attachment{Disks: []string{"id"}})
	claim.StatusConditions(status.WithClock(f.Clock)).SetTrue(karpv1.ConditionTypeDrained)
	f.deleteStep(claim)
	f.deleteStep(claim)
	want(t, "stops after 10 s", f.requests("instance_stop"), 0)
	f.deleteStep(claim)
	want(t, "stops after 15 s", f.requests("instance_stop"), 1)
}
