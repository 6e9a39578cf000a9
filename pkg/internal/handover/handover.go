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
	// Pods selects the pods of the namespace of which one has to stay on the node, for a Service with
	// externalTrafficPolicy Local. It is empty for a Service that needs the node itself.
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

// Keep reports whether a pod has to stay while its node serves. Others are the node's pods.
//
// A Local Service keeps only one of its own pods: it is often another pod, once that runs elsewhere, that gives
// it a node to go to. Any other Service just waits for a node, and then no pod gains by going early.
func (s Services) Keep(pod *corev1.Pod, others []*corev1.Pod) bool {
	return slices.ContainsFunc(s, func(service Service) bool {
		return len(service.Pods) == 0 || service.selects(pod) && !slices.ContainsFunc(others, func(other *corev1.Pod) bool {
			// The order of names makes every call choose the same pod.
			return service.selects(other) && isServing(other) && (other.Name < pod.Name || !isServing(pod))
		})
	})
}

func (s Service) selects(pod *corev1.Pod) bool {
	return s.Namespace == pod.Namespace && labels.ValidatedSetSelector(s.Pods).Matches(labels.Set(pod.Labels))
}

func isServing(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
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
