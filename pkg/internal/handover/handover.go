// Package handover says which Services a node is serving, so that it is not removed before they have another.
// The cloud controller manager writes that on the Node, and the provider and the plugin read it.
package handover

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Annotation holds Services as JSON, on those of Karpenter's Nodes that serve any.
const Annotation = "k8s.oxide/holder-of"

// The reasons of the Events on a NodeClaim whose removal waits for its addresses to move.
const (
	ReasonWaiting  = "WaitingForHandover"
	ReasonTimedOut = "HandoverTimedOut"
)

// Service is one whose address a node holds, or is being given.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Pods selects the pods of the namespace that have to stay on the node, for a Service with externalTrafficPolicy
	// Local. It is empty for a Service that needs the node itself.
	Pods labels.Set `json:"pods,omitempty"`
}

func (s Service) String() string { return s.Namespace + "/" + s.Name }

// Services is what one node serves.
type Services []Service

// Of returns what a Node serves. An annotation that cannot be read holds nothing.
func Of(node *corev1.Node) (services Services) {
	if json.Unmarshal([]byte(node.Annotations[Annotation]), &services) != nil {
		return nil
	}
	return services
}

// Encode returns the annotation's value, which is the same in any order, and empty for no Services.
func (s Services) Encode() string {
	if len(s) == 0 {
		return ""
	}
	sorted := slices.SortedStableFunc(slices.Values(s), func(a, b Service) int { return strings.Compare(a.String(), b.String()) })
	data, _ := json.Marshal(sorted) // Strings always encode.
	return string(data)
}

// Keep reports whether a pod of the node has to stay while the node serves.
//
// A Local Service keeps only its own pods, as it is often another Service's pod, once it runs elsewhere, that frees a
// node for it. Any other Service just waits for a node, and then no pod gains by going early.
func (s Services) Keep(pod *corev1.Pod) bool {
	return slices.ContainsFunc(s, func(service Service) bool {
		return len(service.Pods) == 0 || service.Namespace == pod.Namespace && labels.ValidatedSetSelector(service.Pods).Matches(labels.Set(pod.Labels))
	})
}

// String names the first few.
func (s Services) String() string {
	const most = 5
	var names []string
	for _, service := range s {
		names = append(names, service.String())
	}
	if names = slices.Compact(names); len(names) > most {
		names = append(names[:most], "and more")
	}
	return strings.Join(names, ", ")
}
