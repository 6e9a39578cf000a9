package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/volumes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// Storage is the cluster's volumes on the rack's disks, and their snapshots. It is empty where they are not used.
type Storage struct {
	Volumes   []Volume   `json:"volumes,omitempty"`
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// VolumesError is why the cluster's side is not known.
	VolumesError string `json:"volumesError,omitempty"`
}

// Volume is a claim, its PersistentVolume and its disk, or those of the three that exist.
type Volume struct {
	// Claim is namespace/name, also where the claim is gone.
	Claim            string `json:"claim,omitempty"`
	PersistentVolume string `json:"persistentVolume,omitempty"`
	// Disk is the name, which only the rack knows.
	Disk   string                               `json:"disk,omitempty"`
	DiskID string                               `json:"diskID,omitempty"`
	Size   int64                                `json:"size"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy,omitempty"`
	Set    string                               `json:"set,omitempty"`
	Node   string                               `json:"node,omitempty"`
	// State is the claim's cause as explain gives it, or else the phase of the PersistentVolume, or NoPersistentVolume.
	State string `json:"state"`
}

// Snapshot is one that was taken of a claim of this cluster's.
type Snapshot struct {
	Name  string    `json:"name"`
	ID    string    `json:"id"`
	Claim string    `json:"claim"`
	Size  int64     `json:"size"`
	State string    `json:"state"`
	Taken time.Time `json:"taken"`
	// DeleteCommand is for the Oxide CLI.
	DeleteCommand string `json:"deleteCommand"`
}

// storageOf covers all namespaces.
func storageOf(f Facts) (s Storage) {
	if s.Volumes = volumesInCluster(f.Volumes); f.Volumes.Err != nil {
		s.VolumesError = f.Volumes.Err.Error()
	}
	if f.Inventory != nil {
		s.addRack(*f.Inventory, f.ClusterID)
	}
	slices.SortStableFunc(s.Volumes, func(a, b Volume) int { return cmp.Compare(a.Claim, b.Claim) })
	return s
}

func volumesInCluster(v explain.Volumes) (all []Volume) {
	describe := func(volume *corev1.PersistentVolume) Volume {
		row := Volume{
			PersistentVolume: volume.Name, DiskID: volumeset.DiskOf(volume), Size: volume.Spec.Capacity.Storage().Value(),
			Policy: volume.Spec.PersistentVolumeReclaimPolicy, Set: volumeset.SetOf(volume), Node: v.NodeOf(volume),
			State: cmp.Or(string(volume.Status.Phase), string(corev1.VolumePending)),
		}
		if ref := volume.Spec.ClaimRef; ref != nil {
			row.Claim = ref.Namespace + "/" + ref.Name
		}
		return row
	}
	claimed := sets.New[*corev1.PersistentVolume]()
	for _, claim := range v.Claims {
		row := Volume{Claim: claim.Key().String(), Size: claim.Spec.Resources.Requests.Storage().Value()}
		if claim.Volume != nil {
			row = describe(claim.Volume)
			claimed.Insert(claim.Volume)
		}
		row.State = string(v.Reason(claim).Cause)
		all = append(all, row)
	}
	for _, volume := range v.Volumes {
		if !claimed.Has(volume) {
			all = append(all, describe(volume))
		}
	}
	return all
}

func (s *Storage) addRack(inventory project.Inventory, clusterID string) {
	for _, disk := range inventory.Disks {
		named := false
		for i := range s.Volumes {
			if s.Volumes[i].DiskID == disk.ID {
				s.Volumes[i].Disk, named = disk.Name, true
			}
		}
		if mark, ours := ownership.Ours(disk.Description, clusterID, ownership.PersistentVolumeClaim); ours && !named {
			row := Volume{Claim: mark.Name, Disk: disk.Name, DiskID: disk.ID, Size: disk.Size, State: string(explain.NoPersistentVolume)}
			if s.VolumesError != "" {
				row.State = string(explain.Undetermined)
			}
			s.Volumes = append(s.Volumes, row)
		}
	}
	for _, snapshot := range inventory.Snapshots {
		if mark, ours := ownership.Ours(snapshot.Description, clusterID, ownership.Snapshot); ours {
			s.Snapshots = append(s.Snapshots, Snapshot{snapshot.Name, snapshot.ID, mark.Name, snapshot.Size, snapshot.State, snapshot.Created, volumes.DeleteSnapshotCommand(snapshot)})
		}
	}
}

// usage is the quota that the snapshots take, and the disks that are counted neither by their mark nor with a node.
func (s Storage) usage(inventory project.Inventory, clusterID string, nodes []oxide.Instance) (bytes int64) {
	for _, disk := range inventory.Disks {
		_, marked := ownership.Ours(disk.Description, clusterID, ownership.PersistentVolumeClaim)
		if !marked && slices.ContainsFunc(s.Volumes, func(v Volume) bool { return v.DiskID == disk.ID }) &&
			!slices.ContainsFunc(nodes, func(node oxide.Instance) bool { return node.ID == disk.Status.InstanceID }) {
			bytes += disk.Size
		}
	}
	for _, snapshot := range s.Snapshots {
		bytes += snapshot.Size
	}
	return bytes
}

func (s Storage) in(namespace string) Storage {
	isOutside := func(claim string) bool { return namespace != "" && !strings.HasPrefix(claim, namespace+"/") }
	s.Volumes = slices.DeleteFunc(slices.Clone(s.Volumes), func(v Volume) bool { return isOutside(v.Claim) })
	s.Snapshots = slices.DeleteFunc(slices.Clone(s.Snapshots), func(s Snapshot) bool { return isOutside(s.Claim) })
	return s
}

func addPendingClaims(all *pendingList, f Facts) {
	for _, claim := range f.Volumes.Claims {
		reason := f.Volumes.Reason(claim)
		if (f.Namespace == "" || f.Namespace == claim.Namespace) && !slices.Contains([]explain.Cause{explain.Served, explain.AwaitsPod, explain.Deleting}, reason.Cause) {
			all.add("PersistentVolumeClaim", claim.PersistentVolumeClaim, reason)
		}
	}
}

func printStorage(page *output.Page, s Storage, now time.Time) {
	if len(s.Volumes) > 0 || s.VolumesError != "" {
		page.Heading("Volumes")
	}
	if s.VolumesError != "" {
		entry(page, "Claims and PersistentVolumes unknown", s.VolumesError)
	}
	if len(s.Volumes) > 0 {
		rows := [][]string{{"CLAIM", "DISK", "SIZE", "POLICY", "SET", "NODE", "STATE"}}
		for _, v := range s.Volumes {
			rows = append(rows, []string{
				cmp.Or(v.Claim, "-"), cmp.Or(v.Disk, v.DiskID, "-"), output.Size(v.Size), cmp.Or(string(v.Policy), "-"), cmp.Or(v.Set, "-"), cmp.Or(v.Node, "-"), v.State,
			})
		}
		page.Table(rows)
	}
	if len(s.Snapshots) > 0 {
		rows := [][]string{{"SNAPSHOT", "CLAIM", "SIZE", "STATE", "AGE", "TO DELETE IT"}}
		for _, s := range s.Snapshots {
			rows = append(rows, []string{s.Name, s.Claim, output.Size(s.Size), s.State, duration.HumanDuration(max(now.Sub(s.Taken), 0)), s.DeleteCommand})
		}
		section(page, "Snapshots", rows)
	}
}
