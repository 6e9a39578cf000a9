package scenario

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// dataDisks follows, by ID, each data disk of a node that joined, unless its NodeClass calls it scratch.
//
// No pod writes anything here, so the run assumes that every such disk matters: one that is deleted, or whose sled is
// expunged, is lost. The exception is a spare, a node that was drained having run only DaemonSets' pods. Karpenter
// launches those for pods that then go back to their own node.
type dataDisks map[string]*dataDisk

type dataDisk struct {
	report.Disk
	instanceID string
	// used is set once the node has run a workload, and drained if it was up when its removal began.
	used, drained bool
}

func (t dataDisks) record(at report.Seconds, v *view, nodes map[string]health, persistent volumes) {
	t.discover(v, nodes, persistent)
	if len(t) == 0 {
		return
	}
	onRack, busy := map[string]rack.Disk{}, v.busyInstances()
	for _, disk := range v.rack.Disks {
		onRack[disk.ID] = disk
	}
	for id, d := range t {
		node := nodes[d.instanceID]
		d.used, d.drained = d.used || busy[d.instanceID], d.drained || node.leaving
		switch disk, present := onRack[id]; {
		case d.Fate == report.DiskLost:
		case disk.Lost:
			d.lose(at, "its sled was expunged")
		case present && disk.InstanceID == "":
			d.Fate = report.DiskKept
		case present:
		case !d.drained:
			d.lose(at, "deleted with a node that was down")
		case d.used:
			d.lose(at, "deleted with a node that was drained")
		default:
			delete(t, id)
		}
	}
}

func (d *dataDisk) lose(at report.Seconds, cause string) {
	d.Fate, d.LostAt, d.Cause = report.DiskLost, at, cause
}

func (t dataDisks) discover(v *view, nodes map[string]health, persistent volumes) {
	declared := v.declaredDisks()
	for _, instance := range v.rack.Instances {
		specs := declared["oxide://"+instance.ID]
		for i, disk := range instance.Disks {
			// The boot disk comes first, and then the NodeClass's in its order.
			if i == 0 || nodes[instance.ID].up == 0 || t[disk.ID] != nil || persistent[disk.ID] != nil {
				continue
			}
			if i > len(specs) || !specs[i-1].Scratch && !specs[i-1].KubeletStorage {
				t[disk.ID] = &dataDisk{Disk: report.Disk{Name: disk.Name, Node: instance.Hostname, Fate: report.DiskAttached}, instanceID: instance.ID}
			}
		}
	}
}

// declaredDisks returns the data disks of each node's NodeClass, by provider ID.
func (v *view) declaredDisks() map[string][]v1alpha1.DataDisk {
	declared := map[string][]v1alpha1.DataDisk{}
	for _, class := range v.nodeClasses.Items {
		for _, claim := range v.nodeClaims.Items {
			if claim.Spec.NodeClassRef.Name == class.Name {
				declared[claim.Status.ProviderID] = class.Spec.DataDisks
			}
		}
	}
	return declared
}

// busyInstances returns the IDs of those that have a pod other than a DaemonSet's.
func (v *view) busyInstances() map[string]bool {
	live, busy := v.liveNodes(), map[string]bool{}
	for i := range v.pods.Items {
		pod := &v.pods.Items[i]
		if owner := metav1.GetControllerOfNoCopy(pod); live[pod.Spec.NodeName] != nil && (owner == nil || owner.Kind != "DaemonSet") {
			busy[instanceID(live[pod.Spec.NodeName])] = true
		}
	}
	return busy
}

func (t dataDisks) sorted() report.Disks {
	var all report.Disks
	for _, d := range t {
		all = append(all, d.Disk)
	}
	slices.SortFunc(all, func(a, b report.Disk) int {
		return cmp.Or(cmp.Compare(a.LostAt, b.LostAt), cmp.Compare(a.Name, b.Name))
	})
	return all
}
