//go:build datapath && linux

package datapath

import (
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// moveLatency is how long the rack takes over a detach, and again over an attach. Each takes effect at its end.
const moveLatency = 500 * time.Millisecond

// network applies the rack's state to its namespace before each write to the API is answered.
type network struct {
	*host
	rack *rack.Rack

	mu      sync.Mutex
	applied string
	moves   []span
}

// span is the time that the rack spent on one detach or attach.
type span struct {
	operation  string
	start, end time.Time
}

func newNetwork(t *testing.T, h *host, r *rack.Rack) *network {
	n := &network{host: h, rack: r}
	must(t, n.apply())
	r.SetHook(func(call rack.Call) error {
		if err := n.follow(call); err != nil {
			t.Error(err)
		}
		return nil
	})
	return n
}

func (n *network) follow(call rack.Call) error {
	if call.Method == http.MethodGet {
		return nil
	}
	moves := call.Operation == "floating_ip_attach" || call.Operation == "floating_ip_detach"
	if !call.Done {
		if moves {
			n.record(func() { n.moves = append(n.moves, span{operation: call.Operation, start: time.Now()}) })
			time.Sleep(moveLatency)
		}
		return nil
	}
	err := n.apply()
	if moves {
		n.record(func() { n.moves[len(n.moves)-1].end = time.Now() })
	}
	return err
}

func (n *network) record(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *network) apply() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	rules := ruleset(n.rack.State())
	if rules == n.applied {
		return nil
	}
	n.applied = rules
	_, err := n.run(rules, "nft", "--file", "-")
	return err
}

// movesSince returns the detaches and attaches that began after a time. Their ends are true if none overlapped.
func (n *network) movesSince(start time.Time) []span {
	n.mu.Lock()
	defer n.mu.Unlock()
	var found []span
	for _, move := range n.moves {
		if move.start.After(start) {
			found = append(found, move)
		}
	}
	return found
}

// denied counts the packets that the firewall has dropped since the rack last changed.
func (n *network) denied(t *testing.T) int {
	t.Helper()
	output, err := n.run("", "nft", "list", "counter", "ip", "rack", "denied")
	must(t, err)
	count, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(output)[1])
	must(t, err)
	return count
}
