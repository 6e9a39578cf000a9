//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

// The second cluster is a copy from before the first had a node or a Service, and would collect both.
func TestTwoClustersWithOneIDNoticeEachOther(t *testing.T) {
	t.Parallel()
	sameID := cluster.Extra{Env: []string{"OXIDE_CLUSTER_ID=twin"}}
	original := startSim(t, cluster.Options{Provider: sameID, CCM: sameID})
	service := newLoadBalancer("web", 443)
	original.create(newNodeClass("default"), newNodePool("default", "2-4"), newDeployment("web", 1, "1", "1Gi"), service)
	address, holder := original.awaitHolder(service)

	t.Run("copy", func(t *testing.T) {
		copied := startSim(t, cluster.Options{Beside: original.Cluster, Provider: sameID, CCM: sameID})
		for _, s := range []*sim{copied, original.in(t)} {
			s.awaitEvent("CloneDetected", "twin")
			for _, process := range []*cluster.Process{s.Provider, s.CCM} {
				s.eventually("the metric says so", func() error {
					metrics, err := process.Get(s.ctx, "/metrics")
					return errors.Join(err, want("oxide_clone_detected is 1", strings.Contains(string(metrics), "\noxide_clone_detected 1"), true))
				})
			}
		}
	})
	addressNow, holderNow := original.awaitHolder(service)
	original.must(errors.Join(want("address", addressNow, address), want("holder", holderNow.ID, holder.ID),
		want("stops and detaches", original.Rack.Requests().Of("instance_stop", "floating_ip_detach").Total(), 0)))
}
