package offering

import (
	"sync"
	"time"
)

// activity is when a NodePool last had a launch succeed or refused, and a node removed to be replaced.
type activity struct {
	launched, refused time.Time
	// disrupted is when Karpenter chose the reserved node that was last rolled or repaired.
	disrupted time.Time
}

// lacksReplacement reports whether a node was removed and none has been launched since it was chosen.
func (a activity) lacksReplacement() bool { return a.disrupted.After(a.launched) }

// activities are by the name of the NodePool.
type activities struct {
	mu         sync.Mutex
	byNodePool map[string]activity
}

func (a *activities) of(nodePool string) activity {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.byNodePool[nodePool]
}

func (a *activities) record(nodePool string, change func(*activity)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.byNodePool[nodePool]
	change(&last)
	a.byNodePool[nodePool] = last
}
