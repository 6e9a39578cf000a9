package garbagecollection

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// stuckAfter is how long a passing state may last before it is reported. The rack gives a stop 10 minutes.
const stuckAfter = 10 * time.Minute

// leak is what a NodeClaim that no longer exists has left on the rack.
type leak struct {
	owner ownership.Mark
	// instance has no ID if only disks are left.
	instance oxide.Instance
	disks    int
	// node is the Ready Node that the instance backs, if any.
	node *corev1.Node
}

// undeletable reports whether the rack would refuse every step for now.
func (o leak) undeletable() bool { return o.instance.State == oxide.Creating }

// stuck is one of our resources that has not left a passing state.
type stuck struct{ kind, name, state string }

type findings struct {
	orphans []leak
	stuck   []stuck
	// instances counts ours, and runningOrphans those of them that run with no owner.
	instances, runningOrphans int
	// otherClusterIDs are on instances that back this cluster's Nodes or NodeClaims.
	otherClusterIDs []string
}

func (f findings) tooManyOrphans() bool {
	return orphan.TooMany(f.runningOrphans, f.instances)
}

func (f findings) halted() bool { return f.tooManyOrphans() || len(f.otherClusterIDs) > 0 }

// audit compares the rack with the cluster. A launch that was given up is no sign of a restore, however many there
// are: all those that waited for one sled begin to run when it returns.
func audit(seen observation, clusterID string, givenUp func(leak) bool, now time.Time) findings {
	f := findings{otherClusterIDs: otherClusterIDs(seen, clusterID)}
	claims := liveOwners(seen)
	ready := findReady(seen.nodes)
	orphans := map[types.UID]leak{}
	for _, instance := range seen.instances {
		owner, ours := ownership.Ours(instance.Description, clusterID, ownership.NodeClaim)
		if !ours {
			continue
		}
		f.instances++
		if isPassing(instance.State) && now.Sub(instance.StateChanged) > stuckAfter {
			f.stuck = append(f.stuck, stuck{kindInstance, instance.Name, string(instance.State)})
		}
		if claims.Has(owner.UID) || owner.Keep {
			continue
		}
		orphans[owner.UID] = leak{owner: owner, instance: instance, node: ready.backedBy(instance)}
		if !isPassing(instance.State) && !instance.State.IsDown() && !givenUp(orphans[owner.UID]) {
			f.runningOrphans++
		}
	}
	for _, disk := range seen.disks {
		owner, ours := ownership.Ours(disk.Description, clusterID, ownership.NodeClaim)
		if ours && disk.Status.State == oxide.DiskCreating && now.Sub(disk.Created) > stuckAfter {
			f.stuck = append(f.stuck, stuck{kindDisk, disk.Name, string(disk.Status.State)})
		}
		if ours && !claims.Has(owner.UID) && !owner.Keep && !seen.kept.Has(disk.ID) {
			o := orphans[owner.UID]
			o.owner = owner
			o.disks++
			orphans[owner.UID] = o
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(orphans)) {
		f.orphans = append(f.orphans, orphans[uid])
	}
	return f
}

// liveOwners returns the UIDs in marks that a NodeClaim stands for. A claim restored from a backup
// has a new UID, but still names its instance.
func liveOwners(seen observation) sets.Set[types.UID] {
	owners, providerIDs := sets.New[types.UID](), sets.New[string]()
	for i := range seen.claims {
		owners.Insert(seen.claims[i].UID)
		providerIDs.Insert(seen.claims[i].Status.ProviderID)
	}
	for _, instance := range seen.instances {
		if mark, marked := ownership.ParseMark(instance.Description); marked && providerIDs.Has(ownership.ProviderID(instance.ID)) {
			owners.Insert(mark.UID)
		}
	}
	return owners
}

func isPassing(state oxide.RunState) bool {
	return state == oxide.Creating || state == oxide.Starting || state == oxide.Stopping
}

// otherClusterIDs finds the sign that this cluster's ID has changed, as it does when a cluster is rebuilt from a backup.
func otherClusterIDs(seen observation, clusterID string) []string {
	inCluster := sets.New[string]()
	add := func(providerID string) {
		if id, err := ownership.InstanceID(providerID); err == nil {
			inCluster.Insert(id)
		}
	}
	for i := range seen.nodes {
		add(seen.nodes[i].Spec.ProviderID)
	}
	for i := range seen.claims {
		add(seen.claims[i].Status.ProviderID)
	}
	others := sets.New[string]()
	for _, instance := range seen.instances {
		if mark, marked := ownership.ParseMark(instance.Description); marked && mark.Cluster != clusterID && inCluster.Has(instance.ID) {
			others.Insert(mark.Cluster)
		}
	}
	return sets.List(others)
}
