package launchtemplate

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

// New says in the rack's terms what a NodeClass asks for. NodePool has no UID for a claim made by hand.
func New(nodeClass *v1alpha1.OxideNodeClass, nodePool ownership.Mark) *Template {
	spec, resolved := &nodeClass.Spec, &nodeClass.Status
	hashes := drift.Annotations(nodeClass, "")
	template := &Template{
		Hash:   Digest(hashes[v1alpha1.AnnotationHash], hashes[v1alpha1.AnnotationResolvedHash]),
		Spread: spreadOf(nodeClass, nodePool),
		Base: oxide.InstanceCreate{
			BootDisk:          oxide.DiskCreate{Size: spec.BootDisk.Size.Value(), ImageID: hashes[v1alpha1.AnnotationImageID]},
			DataDisks:         dataDisksOf(nodeClass),
			NIC:               oxide.NICCreate{Stack: stackOf(spec.Network)},
			JumboFrames:       spec.Network.JumboFrames,
			AutoRestartPolicy: oxide.RestartBestEffort,
		},
	}
	// The rack's restart of an instance with a Local disk hangs until its sled is back, and meanwhile the instance can
	// neither be stopped nor give up a floating IP. So healing starts it instead, once its pods and addresses have left.
	local := slices.ContainsFunc(template.Base.DataDisks, func(disk oxide.DiskCreate) bool { return disk.Local })
	if local || spec.AutoRestartPolicy == v1alpha1.AutoRestartNever {
		template.Base.AutoRestartPolicy = oxide.RestartNever
	}
	for _, subnet := range resolved.Subnets {
		template.Subnets = append(template.Subnets, Subnet{ID: subnet.ID, VPC: subnet.VPC, Name: subnet.Name})
	}
	for _, pool := range resolved.IPPools {
		template.Base.EphemeralIPs = append(template.Base.EphemeralIPs, oxide.PoolSelector{Pool: pool.ID})
	}
	for _, key := range resolved.SSHKeys {
		template.Base.SSHKeys = append(template.Base.SSHKeys, key.ID)
	}
	template.Version = Digest(string(nodeClass.UID), fmt.Sprint(nodeClass.Generation, template.Subnets), template.Hash, template.Base.BootDisk.ImageID)
	return template
}

func dataDisksOf(nodeClass *v1alpha1.OxideNodeClass) []oxide.DiskCreate {
	var disks []oxide.DiskCreate
	for _, wanted := range nodeClass.Spec.DataDisks {
		disk := oxide.DiskCreate{Size: wanted.Size.Value(), Local: wanted.Type == v1alpha1.DiskLocal}
		for _, source := range nodeClass.Status.DataDisks {
			if source.Name == wanted.Name {
				disk.ImageID, disk.SnapshotID = source.ImageID, source.SnapshotID
			}
		}
		disks = append(disks, disk)
	}
	return disks
}

func stackOf(network v1alpha1.Network) oxide.IPStack {
	switch {
	case !network.Has(corev1.IPv6Protocol):
		return oxide.IPv4Only
	case !network.Has(corev1.IPv4Protocol):
		return oxide.IPv6Only
	}
	return oxide.DualStack
}

func spreadOf(nodeClass *v1alpha1.OxideNodeClass, nodePool ownership.Mark) Spread {
	var spread Spread
	switch policy := nodeClass.Spec.SledSpread.Policy; {
	case policy == v1alpha1.SledSpreadGroups:
		for _, group := range nodeClass.Status.AntiAffinityGroups {
			spread.Groups = append(spread.Groups, group.ID)
		}
	case policy == v1alpha1.SledSpreadNone, nodePool.UID == "":
	case policy == v1alpha1.SledSpreadRequired:
		spread = Spread{Policy: oxide.GroupFail, NodePool: nodePool}
	default:
		spread = Spread{Policy: oxide.GroupAllow, NodePool: nodePool}
	}
	return spread
}

// Digest is a short hash. It is stored in descriptions and labels, so it must never change.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}
