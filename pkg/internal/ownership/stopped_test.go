package ownership

import (
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func TestOnlyWhatNoPersonStoppedIsStarted(t *testing.T) {
	epoch := time.Date(2026, 1, 1, 0, 0, 0, 123456000, time.UTC)
	at := func(state oxide.RunState, seconds time.Duration) oxide.Instance {
		return oxide.Instance{State: state, StateChanged: epoch.Add(seconds * time.Second)}
	}
	restarted := func(instance oxide.Instance, seconds time.Duration) oxide.Instance {
		instance.LastAutoRestarted = epoch.Add(seconds * time.Second)
		return instance
	}
	now := epoch.Add(time.Hour)
	intent, stopped := StopNote(at(oxide.Failed, 0), now), stateNote(at(oxide.Stopped, 3601))
	for name, tc := range map[string]struct {
		note     string
		instance oxide.Instance
		start    bool
		next     string
	}{
		"running":                        {"", at(oxide.Running, 0), false, ""},
		"failed":                         {"", at(oxide.Failed, 0), true, stateNote(at(oxide.Failed, 0))},
		"stopped by a person":            {"", at(oxide.Stopped, 0), false, ""},
		"about to be stopped":            {intent, at(oxide.Failed, 0), true, intent},
		"stopping":                       {intent, at(oxide.Stopping, 3601), false, intent},
		"stopped by us":                  {intent, at(oxide.Stopped, 3601), true, stopped},
		"restarted before our stop":      {intent, at(oxide.Running, 3601), false, intent},
		"our stop never came":            {StopNote(at(oxide.Failed, 0), now.Add(-stopFlight)), at(oxide.Running, 3601), false, ""},
		"stopped long after our intent":  {intent, at(oxide.Stopped, 4000), false, ""},
		"read before the note":           {stopped, at(oxide.Running, -5), false, stopped},
		"starting":                       {stopped, at(oxide.Starting, 3610), false, stopped},
		"our start was undone":           {stopped, at(oxide.Stopped, 3601), true, stopped},
		"started, and stopped by hand":   {stopped, at(oxide.Stopped, 3602), false, ""},
		"failed, and stopped by hand":    {stateNote(at(oxide.Failed, 0)), at(oxide.Stopped, 1), false, ""},
		"the rack's restart was undone":  {"", restarted(at(oxide.Stopped, 3601), 3602), true, stopped},
		"restarted, and stopped by hand": {"", restarted(at(oxide.Stopped, 9), 1), false, ""},
		"unreadable":                     {"yes/2030-01-01T00:00:00Z", at(oxide.Stopped, 0), false, ""},
	} {
		if start, next := ShouldStart(tc.note, tc.instance), NextStopNote(tc.note, tc.instance, now); start != tc.start || next != tc.next {
			t.Errorf("%s: got %v and %q, want %v and %q", name, start, next, tc.start, tc.next)
		}
	}
}
