// Package rack simulates the API of an Oxide rack, awkward parts included, for tests and what-if runs.
//
// Racks are scarce, and a real one cannot be made to lose a sled or a reply on demand. This one can. It judges the
// provider and the cloud controller manager, so it shares no code with them, and where Oxide's API server (Nexus) is
// surprising, it is surprising in the same way.
//
// A [Rack] is an [http.Handler] and, for use without a socket, an [http.RoundTripper]. It starts no
// goroutine and needs no closing: whatever has come due on its clock happens when it is next looked at.
//
// A test sets it up with a [Config] and the Add methods, breaks it with [Rack.Inject], [Rack.LoseSled] and the like,
// and judges by [Rack.State], [Rack.Leftovers] and [Rack.Tampered].
package rack

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Rack is one silo of a simulated rack. It is safe for concurrent use.
type Rack struct {
	clock clock.Clock
	token string

	mu       sync.Mutex
	nexus    *nexus
	requests map[RequestCount]int
}

// New builds a rack. Latencies that hold a request are slept on clk, which moves a fake clock forward.
func New(cfg Config, clk clock.Clock) (*Rack, error) {
	if err := cfg.checkSettings(); err != nil {
		return nil, err
	}
	r := &Rack{clock: clk, nexus: newNexus(cfg, clk.Now().UTC()), requests: map[RequestCount]int{}}
	if err := populate(r); err != nil {
		return nil, err
	}
	return r, nil
}

// lock takes the rack's mutex and catches up with the clock. It returns the way to unlock.
func (r *Rack) lock() func() {
	now := r.clock.Now().UTC()
	r.mu.Lock()
	r.nexus.timers.advance(now)
	return r.mu.Unlock
}

// Config returns the configuration that the rack was built from.
func (r *Rack) Config() Config { return r.nexus.config }

// Token returns the API token that the rack began with.
func (r *Rack) Token() string { return r.token }

// Project returns the name of the project.
func (r *Rack) Project() string { return r.nexus.config.Project }

// ServeHTTP serves Oxide's API under /v1/, and the simulator's controls under /sim/.
func (r *Rack) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	resp, err := r.RoundTrip(req)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	w.Header().Set("Content-Type", resp.Header.Get("Content-Type"))
	w.Header().Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body) // The client may be gone.
}

// RoundTrip serves a request without a socket, whatever its host.
func (r *Rack) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := readBody(req)
	if err != nil {
		return nil, err
	}
	var answer reply
	if control, ok := strings.CutPrefix(req.URL.Path, "/sim/"); ok {
		answer = serveControl(r, req, control, body)
	} else {
		answer = serveAPI(r, req, body)
	}
	if answer.status == 0 {
		return nil, cmp.Or(req.Context().Err(), io.ErrUnexpectedEOF)
	}
	return answer.response(req)
}

// State returns a copy of the rack's state. Its cost grows with the rack; [Rack.Instance] is cheap.
func (r *Rack) State() State {
	defer r.lock()()
	state := State{
		Quota: r.nexus.capacity.quota, Used: r.nexus.capacity.provisioned(), OtherUsage: r.nexus.capacity.otherUsage,
		Instances:       convert(r.nexus.instances.byName, (*instance).export),
		Disks:           convert(r.nexus.disks.byName, (*disk).export),
		FloatingIPs:     convert(r.nexus.floatingIPs.byName, (*floatingIP).export),
		ExternalSubnets: convert(r.nexus.externalSubnets.byName, (*externalSubnet).export),
		Switch:          r.nexus.rackSwitch.export(r.nexus.instances.byName),
		Groups:          convert(r.nexus.groups.byName, (*group).export),
		Images:          convert(r.nexus.images.byName, func(i *image) Image { return i.spec }),
		Sleds:           convert(r.nexus.capacity.sleds, func(s *sled) Sled { return s.Sled }),
		Firewall:        map[string][]FirewallRule{},
		Snapshots:       convert(r.nexus.snapshots.byName, (*snapshot).export),
	}
	for _, v := range r.nexus.vpcs.byName {
		if v.project == r.nexus.project {
			state.Firewall[v.Name] = v.exportRules()
		}
	}
	return state
}

// Instance returns the instance with an ID, or with a name in the project.
func (r *Rack) Instance(nameOrID string) (Instance, bool) {
	defer r.lock()()
	inst, err := r.nexus.instances.find(r.nexus.project.ID, nameOrID)
	if err != nil {
		return Instance{}, false
	}
	return inst.export(), true
}

// Leftovers names all that was made through the API and is still there, and each firewall rule
// that was added, changed or removed. The rack is as empty as it began if there are none.
func (r *Rack) Leftovers() []string {
	defer r.lock()()
	found := slices.Concat(r.nexus.instances.madeByAPI(), r.nexus.disks.madeByAPI(), r.nexus.floatingIPs.madeByAPI(),
		r.nexus.externalSubnets.madeByAPI(), r.nexus.groups.madeByAPI(), r.nexus.snapshots.madeByAPI())
	for _, v := range r.nexus.vpcs.byName {
		for _, name := range v.changedRules() {
			found = append(found, fmt.Sprintf("firewall rule %s/%s", v.Name, name))
		}
	}
	return found
}

// Tampered names each API write that was aimed at something from the rack file or from an Add method,
// such as "instance_stop db-1".
func (r *Rack) Tampered() []string {
	defer r.lock()()
	return slices.Clone(r.nexus.tampered)
}

// Requests returns the tally of API requests since the rack began or [Rack.ResetRequests] was called.
func (r *Rack) Requests() Requests {
	defer r.lock()()
	all := make(Requests, 0, len(r.requests))
	for kind, count := range r.requests {
		kind.Count = count
		all = append(all, kind)
	}
	slices.SortFunc(all, func(a, b RequestCount) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.UserAgent, b.UserAgent),
			cmp.Compare(a.Status, b.Status), cmp.Compare(a.Result, b.Result))
	})
	return all
}

// ResetRequests sets the tally to zero.
func (r *Rack) ResetRequests() {
	defer r.lock()()
	clear(r.requests)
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
	for _, inst := range r.nexus.instances.byName {
		if inst.bootID == "" {
			continue
		}
		w.queue = append(w.queue, Event{GuestBooted, inst.export()})
		if inst.silent() {
			w.queue = append(w.queue, Event{GuestSilenced, inst.export()})
		}
	}
	r.nexus.watchers.all = append(r.nexus.watchers.all, w)
	return w
}

func (r *Rack) removeWatcher(w *watcher) {
	defer r.lock()()
	r.nexus.watchers.all = without(r.nexus.watchers.all, w)
}

// collect takes the watcher's events, and says how long it is until the rack next changes by itself.
func (r *Rack) collect(w *watcher) ([]Event, time.Duration) {
	defer r.lock()()
	events := w.queue
	w.queue = nil
	return events, r.nexus.timers.untilNext()
}

// OnCopy lets guests whose disks have content give it to snapshots, and to the disks that are made from those.
// The rack stands still while copier runs, so copier must not call it. An error fails the request.
func (r *Rack) OnCopy(copier func(Copy) error) {
	defer r.lock()()
	r.nexus.copier = copier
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
