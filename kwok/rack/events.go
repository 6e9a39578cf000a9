package rack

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

// watchers queues events for each call of [Rack.Watch], whose handler runs without the rack's lock.
type watchers struct{ all []*watcher }

func (ws *watchers) emit(kind EventKind, inst *instance) {
	for _, w := range ws.all {
		w.queue = append(w.queue, Event{kind, inst.export()})
	}
	ws.wake()
}

func (ws *watchers) wake() {
	for _, w := range ws.all {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}
