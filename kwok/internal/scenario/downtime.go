package scenario

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
)

// health is how much of a node or a workload is up in one view. A node wants 1.
type health struct {
	name       string
	up, wanted int
	// leaving is set while it is being removed on purpose.
	leaving bool
}

// nodeHealth goes by instance ID, since a dead node's Node may be deleted and come back.
func nodeHealth(v *view) map[string]health {
	all := map[string]health{}
	for _, instance := range v.rack.Instances {
		all[instance.ID] = health{name: instance.Hostname, wanted: 1}
	}
	for _, node := range v.liveNodes() {
		h := all[instanceID(node)]
		if isReady(node) {
			h.up = 1
		}
		h.leaving = node.DeletionTimestamp != nil
		all[instanceID(node)] = h
	}
	return all
}

func instanceID(node *corev1.Node) string { return strings.ToLower(node.Status.NodeInfo.SystemUUID) }

// workloadHealth covers the workloads that want a steady number of pods, given those that run by their owner.
func workloadHealth(v *view, running map[types.UID]int) map[string]health {
	all, viaReplicaSets := map[string]health{}, map[types.UID]int{}
	add := func(kind string, meta metav1.ObjectMeta, replicas *int32, up int) {
		all[string(meta.UID)] = health{kind + " " + meta.Namespace + "/" + meta.Name, up, int(ptr.Deref(replicas, 1)), meta.DeletionTimestamp != nil}
	}
	for _, set := range v.replicaSets.Items {
		if owner := metav1.GetControllerOfNoCopy(&set); owner != nil {
			viaReplicaSets[owner.UID] += running[set.UID]
		} else {
			add("ReplicaSet", set.ObjectMeta, set.Spec.Replicas, running[set.UID])
		}
	}
	for _, deployment := range v.deployments.Items {
		add("Deployment", deployment.ObjectMeta, deployment.Spec.Replicas, viaReplicaSets[deployment.UID])
	}
	for _, set := range v.statefulSets.Items {
		add("StatefulSet", set.ObjectMeta, set.Spec.Replicas, running[set.UID])
	}
	return all
}

// downtimes notes when nodes, or workloads, are down.
//
// Waiting to come up is not downtime. So a thing is down only while it has less than it once had and still wants,
// and a node that is drained while it is up is never down.
type downtimes map[string]*downtime

type downtime struct {
	report.Downtime
	reached       int
	down, removed bool
}

func (t downtimes) record(at report.Seconds, now map[string]health) {
	for id, d := range t {
		if d.down {
			d.Outages[len(d.Outages)-1].To = at
		}
		if _, present := now[id]; !present && d.down {
			d.down, d.Outcome = false, report.Removed
		}
	}
	for id, h := range now {
		if t[id] == nil {
			t[id] = &downtime{Downtime: report.Downtime{Name: h.name}}
		}
		t[id].observe(at, h)
	}
}

func (d *downtime) observe(at report.Seconds, h health) {
	d.reached, d.removed = min(max(d.reached, h.up), h.wanted), d.removed || h.leaving
	switch {
	case h.up >= d.reached && d.down:
		d.down, d.Outcome = false, report.Recovered
	case h.up >= d.reached:
	case d.down:
		last := &d.Outages[len(d.Outages)-1]
		last.FewestUp = min(last.FewestUp, h.up)
	case !d.removed:
		d.down, d.Outcome = true, report.StillDown
		d.Outages = append(d.Outages, report.Outage{From: at, To: at, FewestUp: h.up, Wanted: h.wanted})
	}
}

// worstFirst lists what was ever down.
func (t downtimes) worstFirst() []report.Downtime {
	var all []report.Downtime
	for d := range maps.Values(t) {
		if len(d.Outages) > 0 {
			all = append(all, d.Summed())
		}
	}
	slices.SortFunc(all, func(a, b report.Downtime) int {
		return cmp.Or(cmp.Compare(b.Longest, a.Longest), cmp.Compare(a.Name, b.Name))
	})
	return all
}
