// Package kubetest has the stand-ins for Kubernetes that the provider's tests share. Only tests may import it.
package kubetest

import (
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/karpenter/pkg/events"
)

// NewClient returns a fake client with Karpenter's index of pods by node.
func NewClient(objects ...client.Object) client.WithWatch {
	return fake.NewClientBuilder().
		// The default tracker manages fields, which costs more than everything else in a test.
		WithObjectTracker(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithObjects(objects...).
		Build()
}

// Recorder keeps the Events published to it.
type Recorder struct {
	mu     sync.Mutex
	events []events.Event
}

// Publish implements [events.Recorder].
func (r *Recorder) Publish(published ...events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, published...)
}

// Messages returns the messages of the Events with a reason.
func (r *Recorder) Messages(reason string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var messages []string
	for _, event := range r.events {
		if event.Reason == reason {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// Want fails the test unless an Event with the reason contains the text.
func (r *Recorder) Want(t testing.TB, reason, text string) {
	t.Helper()
	messages := r.Messages(reason)
	if !slices.ContainsFunc(messages, func(message string) bool { return strings.Contains(message, text) }) {
		t.Errorf("no %s Event says %q; got %q", reason, text, slices.Compact(messages))
	}
}
