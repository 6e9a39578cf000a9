//go:build datapath && linux

package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

var (
	rackAddress     = netip.MustParseAddr("192.0.2.1")
	clientAddress   = netip.MustParseAddr("203.0.113.10")
	strangerAddress = netip.MustParseAddr("198.51.100.10")
)

// lab is a cluster of three nodes that carry packets, and two hosts outside the rack.
type lab struct {
	*cluster.Cluster
	network          *network
	nodes            map[string]*host
	client, stranger *host
}

func newLab(t *testing.T, proxyMode string) *lab {
	rackHost := newRackHost(t, rackAddress)
	config := rack.DefaultConfig()
	config.FixedNodes = []rack.FixedNode{{Name: "node", Count: 3}}
	c, err := cluster.Start(t.Context(), cluster.Options{
		Rack:    &config,
		Address: rackAddress,
		Without: cluster.Provider,
		CCM:     cluster.Extra{Args: []string{"--firewall-mode=Frontend"}},
	})
	must(t, err)
	t.Cleanup(c.Stop)
	logOnFailure(t, c.CCM)

	l := &lab{
		Cluster:  c,
		network:  newNetwork(t, rackHost, c.Rack),
		nodes:    map[string]*host{},
		client:   rackHost.attach(t, clientAddress),
		stranger: rackHost.attach(t, strangerAddress),
	}
	for _, instance := range c.Rack.State().Instances {
		l.nodes[instance.Name] = rackHost.attach(t, instance.NICs[0].IPv4)
	}
	for name := range l.nodes {
		l.startProxy(t, name, proxyMode)
	}
	return l
}

func (l *lab) startProxy(t *testing.T, node, mode string) {
	program, err := l.Program("kube-proxy")
	must(t, err)
	proxy, err := l.Run(cluster.Command{Name: "kube-proxy-" + node, Path: "nsenter", Args: []string{
		"--net=" + l.nodes[node].path(), program,
		"--kubeconfig=" + l.Kubeconfig, "--hostname-override=" + node, "--proxy-mode=" + mode,
		// The size of the conntrack table belongs to the whole machine, and zero leaves a setting alone.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		"--oom-score-adj=0",
	}})
	must(t, err)
	logOnFailure(t, proxy)
	t.Cleanup(proxy.Kill)
}

func logOnFailure(t *testing.T, process *cluster.Process) {
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := os.ReadFile(process.Log)
			lines := strings.Split(string(log), "\n")
			t.Logf("the end of %s's log:\n%s", process.Name, strings.Join(lines[max(0, len(lines)-20):], "\n"))
		}
	})
}

func eventually(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	var last error
	// Not the test's context, which has ended by the time clean-up runs.
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		if err := check(ctx); !errors.Is(err, context.DeadlineExceeded) || last == nil {
			last = err
		}
		return last == nil, nil
	})
	if err != nil {
		t.Fatal(fmt.Errorf("waiting for %s: %w", what, last))
	}
}
