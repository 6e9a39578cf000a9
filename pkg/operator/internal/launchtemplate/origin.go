package launchtemplate

import (
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Origin is what an instance was made from. It follows the mark in the description, so that an instance adopted
// after a restart is not taken for one of a NodeClass that has changed since.
type Origin struct {
	Hash, ImageID, SubnetID string
}

// String uses short keys to stay within a description's 512 characters beside the longest mark.
func (o Origin) String() string {
	return " hash=" + o.Hash + " img=" + o.ImageID + " net=" + o.SubnetID
}

// OriginOf reads an instance's description.
func OriginOf(instance oxide.Instance) Origin {
	var origin Origin
	for field := range strings.FieldsSeq(instance.Description) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "hash":
			origin.Hash = value
		case "img":
			origin.ImageID = value
		case "net":
			origin.SubnetID = value
		}
	}
	return origin
}
