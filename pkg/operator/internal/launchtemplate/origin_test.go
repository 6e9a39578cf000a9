package launchtemplate

import (
	"strings"
	"testing"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func TestTheLongestDescriptionFitsAndReadsBack(t *testing.T) {
	owner := ownership.Mark{Cluster: strings.Repeat("c", 63), Kind: ownership.NodeClaim, Name: strings.Repeat("n", 253), UID: types.UID(uuid.NewString())}
	origin := Origin{Hash: "0123456789abcdef", ImageID: uuid.NewString(), SubnetID: uuid.NewString()}
	template := &Template{Hash: origin.Hash, Base: oxide.InstanceCreate{BootDisk: oxide.DiskCreate{ImageID: origin.ImageID}}}
	description := template.Instance(owner, Size{}, Subnet{ID: origin.SubnetID}).Description
	if len(description) > 512 || !owner.Owns(description) {
		t.Errorf("the description has %d characters: %s", len(description), description)
	}
	if got := OriginOf(oxide.Instance{Meta: oxide.Meta{Description: description}}); got != origin {
		t.Errorf("OriginOf = %+v, want %+v", got, origin)
	}
}
