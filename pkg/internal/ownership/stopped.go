package ownership

import (
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// StoppedByController is the annotation of a Node whose instance is down through no person's doing, and is to be started again.
//
// The rack does not say who stopped an instance, only when its state last changed. So the value is that time, and
// holds for that stop alone: a later one, by a person, has another time. A stop's time is not known until it has
// happened, and we may be killed before we can note it. So the value that is written first has a second time, a
// deadline, and holds for any stop between the two. Whoever next sees the instance stopped narrows it (NextStopNote).
const StoppedByController = "k8s.oxide/stopped-by-controller"

const (
	// stopWindow allows for a slow stop, and for the rack's clock being ahead of ours.
	stopWindow = 2 * time.Minute
	// stopFlight is how long a stop may be on its way, and so hit an instance that the rack has restarted meanwhile.
	stopFlight = 10 * time.Second
)

// StopNote is the value to put on the Node before stopping an instance, which must have just been read.
func StopNote(instance oxide.Instance, now time.Time) string {
	return stateNote(instance) + "/" + now.Add(stopWindow).UTC().Format(time.RFC3339)
}

func stateNote(instance oxide.Instance) string {
	return instance.StateChanged.UTC().Format(time.RFC3339Nano)
}

// parseNote returns the times between which a stop is ours. They are zero for a note that cannot be read.
func parseNote(note string) (from, to time.Time) {
	first, second, _ := strings.Cut(note, "/")
	from, _ = time.Parse(time.RFC3339, first)
	if to, _ = time.Parse(time.RFC3339, second); from.IsZero() || to.Before(from) {
		to = from
	}
	return from, to
}

// ShouldStart reports whether an instance has failed, or is stopped though no person stopped it.
// Note is the value of its Node's annotation, if any.
func ShouldStart(note string, instance oxide.Instance) bool {
	if instance.State != oxide.Stopped {
		return instance.State == oxide.Failed
	}
	from, to := parseNote(note)
	isNoted := !from.IsZero() && !instance.StateChanged.Before(from) && !instance.StateChanged.After(to)
	// The rack's own restart was placed on a dead sled. That ends in stopped, with the time of the failure.
	restartFailed := !instance.LastAutoRestarted.IsZero() && !instance.LastAutoRestarted.Before(instance.StateChanged)
	return isNoted || restartFailed
}

// NextStopNote returns what the annotation should be now, or "" for none. An instance's starter writes it on every
// pass, and before each start: one that fails leaves even a failed instance stopped, with its time unchanged.
// The write must fail if the Node has changed, or it could replace a StopNote that the starter has not seen.
func NextStopNote(note string, instance oxide.Instance, now time.Time) string {
	from, to := parseNote(note)
	switch {
	// The instance was read before the note was written.
	case instance.StateChanged.Before(from):
		return note
	// The stop has yet to arrive.
	case instance.State != oxide.Stopped && to.After(from) && now.Before(to) &&
		(instance.StateChanged.Equal(from) || to.Sub(now) > stopWindow-stopFlight):
		return note
	case ShouldStart(note, instance):
		return stateNote(instance)
	case instance.State == oxide.Starting, instance.State == oxide.Stopping:
		return note
	}
	return ""
}
