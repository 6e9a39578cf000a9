package volumeset

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Finalizer is on a claim while its disk may exist without a volume, and on a volume that may have to delete its disk.
const Finalizer = Provisioner

// ParameterFSType is a StorageClass's only parameter.
const ParameterFSType = "fsType"

// Size is what a claim asks for, in the whole GiB that a disk must have. The claim must not be too large.
func (c *Claim) Size() int64 {
	return max((c.Spec.Resources.Requests.Storage().Value()+oxide.GiB-1)/oxide.GiB, 1) * oxide.GiB
}

// Snapshot is the name of the snapshot that the claim starts from, if any.
func (c *Claim) Snapshot() string {
	if ref := c.Spec.DataSourceRef; ref != nil && ptr.Deref(ref.APIGroup, "") == SnapshotGroup && ref.Kind == SnapshotKind && ptr.Deref(ref.Namespace, c.Namespace) == c.Namespace {
		return ref.Name
	}
	return ""
}

// Mark is that of the claim's disk.
func (c *Claim) Mark(clusterID string) ownership.Mark {
	return ownership.Mark{Cluster: clusterID, Kind: ownership.PersistentVolumeClaim, Name: c.Key().String(), UID: c.UID}
}

// NeedsDisk reports whether the claim has no volume and is ours to provide for.
func (c *Claim) NeedsDisk() bool {
	return c.Volume == nil && c.Class != nil && c.Spec.VolumeName == "" && c.DeletionTimestamp.IsZero()
}

// isDue reports whether Kubernetes has found no existing volume for the claim. With delayed binding it looks only once
// the pod has a node, but the volume is what chooses the node.
func (c *Claim) isDue() bool {
	return c.Annotations[storagehelpers.AnnStorageProvisioner] == Provisioner ||
		ptr.Deref(c.Class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// specProblem says what a claim that needs a disk asks for in vain.
func (c *Claim) specProblem() Problem {
	for _, mode := range c.Spec.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return Problem{AccessModeUnsupported, fmt.Sprintf("claim %s asks for %s, and a disk is attached to one node", c.Key(), mode),
				"Ask for ReadWriteOnce, or use a network file system."}
		}
	}
	switch size := c.Spec.Resources.Requests.Storage(); {
	case size.Cmp(*resource.NewQuantity(maxSize, resource.BinarySI)) > 0:
		return Problem{TooLarge, fmt.Sprintf("claim %s asks for more than a disk's %d GiB", c.Key(), maxSize/oxide.GiB), "Ask for less, or use several claims."}
	case (c.Spec.DataSource != nil || c.Spec.DataSourceRef != nil) && c.Snapshot() == "":
		return Problem{Unsupported, fmt.Sprintf("the data source of claim %s is not a snapshot of the rack's", c.Key()),
			"Take one with kubectl oxide snapshot, which prints the dataSourceRef to use."}
	// A tenant could write what the next node's first boot would take for its root file system, or its user data.
	case ptr.Deref(c.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return Problem{Unsupported, fmt.Sprintf("claim %s has the volumeMode Block, with which a pod could prepare a disk that its next node boots from", c.Key()), "Use the volumeMode Filesystem."}
	case c.Spec.Selector != nil, ptr.Deref(c.Spec.VolumeAttributesClassName, "") != "":
		return Problem{Unsupported, fmt.Sprintf("claim %s has a selector or a volumeAttributesClassName, which a new disk cannot meet", c.Key()), "Create the claim without it."}
	}
	for _, key := range slices.Sorted(maps.Keys(c.Class.Parameters)) {
		if value := c.Class.Parameters[key]; key != ParameterFSType || value != "ext4" && value != "xfs" {
			return Problem{Unsupported, fmt.Sprintf("StorageClass %s has the parameter %.64q set to %.64q", c.Class.Name, key, value),
				"Create it again with no parameter but " + ParameterFSType + ", which is ext4 or xfs."}
		}
	}
	return Problem{}
}

func (c *Claim) sizeProblem() Problem {
	if c.Volume == nil || c.Spec.Resources.Requests.Storage().Cmp(*c.Volume.Spec.Capacity.Storage()) <= 0 {
		return Problem{}
	}
	return Problem{ResizeUnsupported, fmt.Sprintf("claim %s asks for more than the %d GiB of its volume, and the rack cannot resize a disk", c.Key(), c.Volume.Spec.Capacity.Storage().Value()/oxide.GiB),
		"Take a snapshot with kubectl oxide snapshot, and start a larger claim from it."}
}

// Request is claims that need disks, and that pods tie to one node.
type Request struct {
	// Set is the one that they join, or a new one.
	Set    string
	Claims []*Claim
}

// Requests returns the claims that should get disks now. A claim waits for its first pod, because the pod decides its
// set, and a volume's affinity cannot be changed.
func (s *State) Requests() (requests []Request) {
	seen := map[*Claim]bool{}
	for _, c := range s.Claims {
		if seen[c] || !c.NeedsDisk() || len(c.Pods) == 0 {
			continue
		}
		request, problem := s.request(c)
		for _, member := range request.Claims {
			seen[member] = true
			problem = cmp.Or(problem, member.specProblem())
		}
		if request.Claims = slices.DeleteFunc(request.Claims, func(c *Claim) bool { return !c.isDue() }); !problem.Exists() && len(request.Claims) > 0 {
			requests = append(requests, request)
		}
	}
	return requests
}

// request follows a claim's pods to their other claims, and so on through all that still need a disk.
func (s *State) request(first *Claim) (Request, Problem) {
	needing, others := []*Claim{first}, []*Claim(nil)
	for i := 0; i < len(needing); i++ {
		for _, pod := range needing[i].Pods {
			for _, c := range s.ClaimsOf(pod) {
				if !c.NeedsDisk() {
					others = append(others, c)
				} else if !slices.Contains(needing, c) {
					needing = append(needing, c)
				}
			}
		}
	}
	slices.SortFunc(needing, byAge)
	request, volumes := Request{Claims: needing}, len(needing)
	switch joined := s.setsOf(others); len(joined) {
	case 0:
		request.Set = NewSetName(needing[0].Name, string(needing[0].UID))
	case 1:
		request.Set, volumes = joined[0].name, volumes+len(joined[0].claims)
	default:
		return request, conflict("claim "+first.Key().String()+" would have to be", joined)
	}
	return request, poolProblem(s.pools, volumes)
}

// NewSetName returns a label value that begins like a claim's name, and that no other seed arrives at.
func NewSetName(claimName, seed string) string {
	return ownership.Mark{Cluster: seed}.UniqueName(claimName)
}

func conflict(subject string, sets []*set) Problem {
	return Problem{SetsConflict, fmt.Sprintf("%s on one node with the claims %s and %s, which were first used apart and so belong to different nodes",
		subject, sets[0].claims[0].Name, sets[1].claims[0].Name), "Use a snapshot of one of them in a new claim, which then joins the other."}
}

// claimProblem says what keeps every pod from a claim.
func (s *State) claimProblem(c *Claim) Problem {
	switch {
	case c.NeedsDisk():
		_, problem := s.request(c)
		return cmp.Or(c.specProblem(), problem, StoredProblem(c))
	case c.Volume == nil:
		return Problem{}
	case c.Spec.VolumeName == "":
		return cmp.Or(StoredProblem(c.Volume), c.sizeProblem())
	}
	var volumes int
	if set := s.setOf(c); set != nil {
		volumes = len(set.claims)
	}
	return cmp.Or(StoredProblem(c.Volume), poolProblem(s.pools, volumes))
}

// ClaimProblem says why a claim is not met, or why one of its pods cannot have it.
func (s *State) ClaimProblem(c *Claim) Problem {
	problem := cmp.Or(s.claimProblem(c), c.sizeProblem())
	for _, pod := range c.Pods {
		problem = cmp.Or(problem, s.sharingProblem(pod))
	}
	return problem
}
