package loadbalancer

import (
	"context"
	"slices"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
)

func newCloneDetector(r *Reconciler) *clone.Detector {
	return clone.NewDetector(clone.Config{
		ClusterID: r.Cluster.ID, Program: "ccm", Inventory: r.Inventory, Kube: r.Kube.CoreV1(), Clock: r.Clock, Registerer: r.Registerer,
		Doubts: func(context.Context) []string {
			r.mu.Lock()
			defer r.mu.Unlock()
			return slices.Concat(r.doubts, r.collector.OrphanKeys())
		},
		Warn: func(message string) { r.warnCluster(clone.Reason, message) },
	})
}

// cloneDoubts names the addresses that someone else has moved, and the nodes that run unheard: a kubelet reports to
// only one of two copies of a cluster.
func cloneDoubts(frontends []*plan.Frontend, snapshot *nodes.Snapshot, now time.Time) (doubts []string) {
	for _, f := range frontends {
		if !f.State.Contest.Since.IsZero() {
			doubts = append(doubts, string(f.Key()))
		}
	}
	for _, node := range snapshot.Nodes {
		if node.IsUp() && node.Heartbeat.IsLate(now) {
			doubts = append(doubts, node.InstanceID)
		}
	}
	return doubts
}
