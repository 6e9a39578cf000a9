package rack

import (
	"context"
	"slices"
	"time"
)

// EventKind is something that happens to a guest.
type EventKind string

// A reboot is GuestStopped and then GuestBooted with a new [Instance.BootID].
const (
	// GuestBooted comes [Latency.Boot] after the instance begins to run.
	GuestBooted EventKind = "booted"
	// GuestStopped is a loss of power: a stop, a failure or the start of a reboot.
	GuestStopped EventKind = "stopped"
	// GuestSilenced means that the guest hangs or its sled is cut off. The instance still reads running.
	GuestSilenced EventKind = "silenced"
	// GuestResumed ends a silence, in the same boot.
	GuestResumed EventKind = "resumed"
	// GuestDeleted is the last event of an instance.
	GuestDeleted EventKind = "deleted"
)

// Event tells a guest what happened to its instance.
type Event struct {
	Kind     EventKind
	Instance Instance
}

type watcher struct {
	queue []Event
	wake  chan struct{}
}

// Watch calls handle with each event in order until ctx ends, beginning with GuestBooted for the guests
// that are already up. A slow handler delays no request, and a handler may call the rack.
func (r *Rack) Watch(ctx context.Context, handle func(Event)) {
	w := r.addWatcher()
	defer r.removeWatcher(w)
	for ctx.Err() == nil {
		events, idle := r.collect(w)
		for _, event := range events {
			handle(event)
		}
		if len(events) > 0 {
			continue
		}
		timer := r.clock.NewTimer(idle)
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-timer.C():
		}
		timer.Stop()
	}
}

func (r *Rack) addWatcher() *watcher {
	defer r.lock()()
	w := &watcher{wake: make(chan struct{}, 1)}
	for _, inst := range r.instances.byName {
		if inst.bootID == "" {
			continue
		}
		w.queue = append(w.queue, Event{GuestBooted, inst.export()})
		if inst.silent() {
			w.queue = append(w.queue, Event{GuestSilenced, inst.export()})
		}
	}
	r.watchers = append(r.watchers, w)
	return w
}

func (r *Rack) removeWatcher(w *watcher) {
	defer r.lock()()
	r.watchers = without(r.watchers, w)
}

// collect takes the watcher's events, and says how long it is until the rack next changes by itself.
func (r *Rack) collect(w *watcher) ([]Event, time.Duration) {
	defer r.lock()()
	events := w.queue
	w.queue = nil
	if len(r.agenda) == 0 {
		return events, time.Hour
	}
	return events, r.agenda[0].due.Sub(r.now)
}

func (r *Rack) emit(kind EventKind, inst *instance) {
	for _, w := range r.watchers {
		w.queue = append(w.queue, Event{kind, inst.export()})
	}
	r.wakeWatchers()
}

func (r *Rack) wakeWatchers() {
	for _, w := range r.watchers {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// WriteConsole appends text to an instance's serial console.
func (r *Rack) WriteConsole(nameOrID, text string) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		inst.console = append(inst.console, text...)
		return nil
	})
}

// Console returns what was written to an instance's serial console since it started.
func (r *Rack) Console(nameOrID string) (string, error) {
	var text string
	err := r.withInstance(nameOrID, func(inst *instance) error {
		text = string(inst.console)
		return nil
	})
	return text, err
}

func without[T comparable](items []T, unwanted T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return item == unwanted })
}
