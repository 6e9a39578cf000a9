package topology

import (
	"encoding/json"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// topologyGroup is where the pods are that one constraint is about. Karpenter asks about every pod in every pass, and replicas
// have equal constraints, so they share a topologyGroup. One each would cost the square of their number.
type topologyGroup struct {
	// counts are by domain, and domains by pod.
	counts  map[string]int32
	domains map[types.NamespacedName]string
}

func newTopologyGroup() topologyGroup {
	return topologyGroup{counts: map[string]int32{}, domains: map[types.NamespacedName]string{}}
}

func nameOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func (c topologyGroup) add(pod *corev1.Pod, domain string) {
	if _, counted := c.domains[nameOf(pod)]; !counted && domain != "" {
		c.domains[nameOf(pod)] = domain
		c.counts[domain]++
	}
}

// without returns the counts as they are once a pod has left its node.
func (c topologyGroup) without(pod *corev1.Pod) map[string]int32 {
	counts := maps.Clone(c.counts)
	if domain, counted := c.domains[nameOf(pod)]; counted {
		counts[domain]--
	}
	return counts
}

// constraintKey is all that a topologyGroup depends on.
type constraintKey struct {
	Namespace    string
	Term         *corev1.PodAffinityTerm          `json:",omitempty"`
	Spread       *corev1.TopologySpreadConstraint `json:",omitempty"`
	Selector     string                           `json:",omitempty"`
	NodeSelector map[string]string                `json:",omitempty"`
	NodeAffinity *corev1.NodeAffinity             `json:",omitempty"`
	Tolerations  []corev1.Toleration              `json:",omitempty"`
}

func (k constraintKey) String() string {
	text, _ := json.Marshal(k) // API types always encode.
	return string(text)
}

// topologyGroups are by key. The zero value is ready for use, also by several goroutines.
type topologyGroups struct {
	mu    sync.Mutex
	taken map[string]topologyGroup
}

// of returns the topologyGroup for a key, which take fills the first time.
func (c *topologyGroups) of(key constraintKey, take func(topologyGroup)) topologyGroup {
	text := key.String()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken == nil {
		c.taken = map[string]topologyGroup{}
	}
	if _, found := c.taken[text]; !found {
		c.taken[text] = newTopologyGroup()
		take(c.taken[text])
	}
	return c.taken[text]
}
