//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// crashEvery kills both programs during every nth write to the rack, in turn before and after the work is done,
// and restarts them, until done returns nil.
func (s *sim) crashEvery(n int64, what string, done func() error) {
	s.t.Helper()
	var writes, crashes atomic.Int64
	due, dead := make(chan struct{}), make(chan struct{})
	s.Rack.SetHook(func(call rack.Call) error {
		if call.Method == http.MethodGet || call.Done != (crashes.Load()%2 == 0) || writes.Add(1)%n != 0 {
			return nil
		}
		select {
		case due <- struct{}{}:
			<-dead
			return errors.New("the caller is dead")
		case <-time.After(5 * time.Second):
			return nil
		}
	})
	defer s.Rack.SetHook(nil)
	s.eventually(what, func() error {
		select {
		case <-due:
			s.Provider.Kill()
			s.CCM.Kill()
			dead <- struct{}{}
			crashes.Add(1)
			s.must(errors.Join(s.Provider.Restart(), s.CCM.Restart()))
		default:
		}
		return done()
	})
	s.t.Logf("both programs were killed %d times", crashes.Load())
	s.must(want("killed at least twice", crashes.Load() >= 2, true))
}

func TestKillingBothProgramsAgainAndAgainLeaksAndDoublesNothing(t *testing.T) {
	t.Parallel()
	const nodes = 12
	s := startSim(t, cluster.Options{
		Rack: rackWith(func(c *rack.Config) { c.Latency.Stop = time.Second }),
		// One launch at a time spreads the kills over the whole scale-up.
		Provider: cluster.Extra{Args: []string{"--max-concurrent-launches=1", "--launch-timeout=2m", "--gc-grace-period=10s", "--oxide-qps=10", "--oxide-burst=1"}},
	})
	_, err := s.Rack.AddInstance(rack.InstanceSpec{Name: "stranger", BootDisk: 10 * rack.GiB, Stopped: true})
	s.must(err)
	_, err = s.Rack.AddDisk(rack.DiskSpec{Name: "workload"})
	s.must(err)

	pool, web, service := consolidating(newNodePool("default", "2-8")), onePerNode(newDeployment("web", nodes, "1", "1Gi")), newLoadBalancer("web", 80)
	s.create(newNodeClass("default"), pool, web, service)
	s.crashEvery(5, "all pods run", func() error { return want("ready pods", s.capacityReadyPods("web"), nodes) })
	s.awaitHolder(service)
	for _, claim := range s.awaitClaims(nodes) {
		s.must(want(fmt.Sprintf("the instance of %s", claim.Name), s.instanceOf(claim.Status.ProviderID).State, rack.Running))
	}
	s.eventually("each claim has one instance and one disk", func() error {
		state := s.Rack.State()
		return errors.Join(want("instances", len(state.Instances), nodes+1), want("disks", len(state.Disks), nodes+2), want("addresses", len(state.FloatingIPs), 1))
	})

	s.remove(service, web, pool)
	s.crashEvery(5, "all nodes are gone", func() error { return errors.Join(want("claims", len(s.claims()), 0), want("nodes", len(s.nodes()), 0)) })
	s.awaitEmptyRack()
	state := s.Rack.State()
	s.must(errors.Join(want("strangers' instances", len(state.Instances), 1), want("strangers' disks", len(state.Disks), 2)))
}
