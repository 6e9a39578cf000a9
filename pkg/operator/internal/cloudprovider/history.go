package cloudprovider

import (
	"sync"
	"time"
)

// history is what last happened to each NodePool, by name.
type history struct {
	mu    sync.Mutex
	pools map[string]poolHistory
}

type poolHistory struct {
	launched, refused time.Time
	// disrupted is when Karpenter chose the reserved node that was last rolled or repaired.
	disrupted time.Time
}

// lacksSuccessor reports whether a node was removed and none has been launched since it was chosen.
func (h poolHistory) lacksSuccessor() bool { return h.disrupted.After(h.launched) }

func newHistory() *history { return &history{pools: map[string]poolHistory{}} }

func (h *history) of(nodePool string) poolHistory {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pools[nodePool]
}

func (h *history) record(nodePool string, change func(*poolHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	pool := h.pools[nodePool]
	change(&pool)
	h.pools[nodePool] = pool
}
