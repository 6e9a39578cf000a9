package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Events holds a cluster's Events, newest first.
type Events []corev1.Event

// ReadEvents lists the Events of all namespaces.
func ReadEvents(ctx context.Context, kube client.Reader) (Events, error) {
	var events corev1.EventList
	if err := kube.List(ctx, &events); err != nil {
		return nil, fmt.Errorf("listing Events: %w", err)
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return LastSeen(&b).Compare(LastSeen(&a)) })
	return events.Items, nil
}

// LastSeen is when an Event last happened, whichever API recorded it.
func LastSeen(event *corev1.Event) time.Time {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time
	}
	return event.EventTime.Time
}

// Warning is the message of the newest Warning about an object, or "".
func (events Events) Warning(uid types.UID) string {
	for i := range events {
		if event := &events[i]; event.InvolvedObject.UID == uid && event.Type == corev1.EventTypeWarning {
			return event.Message
		}
	}
	return ""
}
