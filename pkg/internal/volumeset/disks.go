package volumeset

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Unadoptable says why no volume may ever have a disk.
func Unadoptable(disk oxide.Disk, projectID string) Problem {
	switch mark, _ := ownership.ParseMark(disk.Description); {
	case disk.ProjectID != projectID:
		return Problem{DiskUnusable, "disk " + disk.Name + " is in another project", "Use a disk of the cluster's project."}
	// The collector deletes by the mark, and a mark cannot be changed.
	case mark.Kind == ownership.NodeClaim:
		return Problem{DiskUnusable, "disk " + disk.Name + " is one of a node's own, which go with their node", "Make a new disk from a snapshot of it, and adopt that."}
	case disk.IsLocal():
		return Problem{DiskUnusable, "disk " + disk.Name + " is a Local disk, which cannot leave its sled", "Copy its data to a distributed disk."}
	case disk.ReadOnly:
		return Problem{DiskUnusable, "disk " + disk.Name + " is read-only", "Make a writable disk from its image or snapshot, and adopt that."}
	case disk.Status.State == oxide.DiskFaulted:
		return Problem{DiskUnusable, "disk " + disk.Name + " is faulted", "Tell the rack's operator, or start a new claim from a snapshot."}
	}
	return Problem{}
}

// DiskProblem says why a volume cannot have the disk that it names.
func DiskProblem(s *State, volume *corev1.PersistentVolume, disk oxide.Disk, projectID string) Problem {
	const printAgain = "Delete the PersistentVolume, and apply what kubectl oxide adopt prints."
	if problem := Unadoptable(disk, projectID); problem.Exists() {
		return problem
	}
	set, path := s.sets[SetOf(volume)], DevicePath(disk)
	if local := volume.Spec.Local; set == nil || local == nil || local.Path != path {
		return Problem{DiskUnusable, fmt.Sprintf("PersistentVolume %s must have the local path %s, and a node affinity for one value of %s", volume.Name, path, Label), printAgain}
	}
	for _, other := range s.Volumes {
		if DiskOf(other) == DiskOf(volume) && !IsReleased(other) && byAge(other, volume) < 0 {
			return Problem{DiskUnusable, "disk " + disk.Name + " already belongs to PersistentVolume " + other.Name, "Delete one of the two, after setting its reclaim policy to Retain."}
		}
	}
	for _, other := range s.Volumes {
		if local := other.Spec.Local; SetOf(other) == set.name && DiskOf(other) != disk.ID && byAge(other, volume) < 0 && local != nil && local.Path == path {
			return Problem{DiskUnusable, "the name of disk " + disk.Name + " begins like that of PersistentVolume " + other.Name + "'s, so a node cannot tell them apart",
				"Adopt it into another set, or adopt a copy with another name."}
		}
	}
	instance := disk.Status.InstanceID
	if instance != "" && !slices.ContainsFunc(set.nodeClaims, func(c *karpv1.NodeClaim) bool { return c.Status.ProviderID == ownership.ProviderID(instance) }) {
		return Problem{DiskUnusable, "disk " + disk.Name + " is attached to the instance " + instance + ", which is no node of its volume set",
			"Remove that node, or stop the instance and detach the disk."}
	}
	return Problem{}
}
