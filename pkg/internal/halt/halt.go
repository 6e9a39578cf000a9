// Package halt is the record of the pods for which the provider has stopped launching nodes, because those that it
// launched did not take them. The provider writes it, and the plugin reads it.
package halt

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The ConfigMap that holds the record. It has a key for each pod's UID, and does not exist before the first halt.
const (
	Namespace = metav1.NamespaceSystem
	ConfigMap = "oxide-launch-halts"
)

// Reason is that of the pod's Event.
const Reason = "LaunchesHalted"

// Halt is a pod that gets no new node for now.
type Halt struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"-"`
	// Buffer means that it is a CapacityBuffer, and no pod.
	Buffer bool `json:"buffer,omitempty"`
	// Node is empty for a pending pod, and else the one that it is being drained from.
	Node string `json:"node,omitempty"`
	// NodeClaims are the latest that were launched for it in vain, and NodePool is the last one's.
	NodeClaims []string `json:"nodeClaims"`
	NodePool   string   `json:"nodePool"`
	// Cause is what was wrong with the last one, and what to do, in sentences.
	Cause string    `json:"cause"`
	Until time.Time `json:"until"`
}

// Active reports whether the halt still holds.
func (h Halt) Active(now time.Time) bool { return now.Before(h.Until) }

// Kind is the word for what is halted.
func (h Halt) Kind() string {
	if h.Buffer {
		return "CapacityBuffer"
	}
	return "pod"
}

// Message gives the cause and the way out.
func (h Halt) Message() string {
	return fmt.Sprintf("No more nodes are launched for this %s, because %s of NodePool %s did not take it. %s "+
		"One more is tried at %s, or as soon as a NodePool or an OxideNodeClass is edited.",
		h.Kind(), strings.Join(h.NodeClaims, " and "), h.NodePool, h.Cause, h.Until.UTC().Format(time.RFC3339))
}

// Parse reads the ConfigMap.
func Parse(record *corev1.ConfigMap) ([]Halt, error) {
	var halts []Halt
	for _, uid := range slices.Sorted(maps.Keys(record.Data)) {
		h := Halt{UID: types.UID(uid)}
		if err := json.Unmarshal([]byte(record.Data[uid]), &h); err != nil {
			return nil, fmt.Errorf("reading the key %s of the ConfigMap %s/%s: %w", uid, Namespace, ConfigMap, err)
		}
		halts = append(halts, h)
	}
	return halts, nil
}

// Record returns the ConfigMap that holds the halts.
func Record(halts []Halt) *corev1.ConfigMap {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: ConfigMap}, Data: map[string]string{}}
	for _, h := range halts {
		value, _ := json.Marshal(h) // Strings and a time always encode.
		record.Data[string(h.UID)] = string(value)
	}
	return record
}
