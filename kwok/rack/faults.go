package rack

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// Fault changes how the rack answers some requests. The first fault that matches a request applies.
type Fault struct {
	// Operation is an operation ID or a glob such as instance_*. Empty matches all.
	Operation string `yaml:"operation"`
	// UserAgent, if set, is a prefix that the request's User-Agent must have.
	UserAgent string `yaml:"userAgent"`
	// Skip lets so many matching requests pass first. Times is how many are then hit; zero means all.
	Skip  int `yaml:"skip"`
	Times int `yaml:"times"`
	// Delay holds the request before anything else. A client that gives up does not cancel the work.
	Delay time.Duration `yaml:"delay"`
	// Status answers with an error in place of the work. Code and Message default to the rack's usual ones.
	Status  int    `yaml:"status"`
	Code    string `yaml:"code"`
	Message string `yaml:"message"`
	// Drop closes the connection in place of the work.
	Drop bool `yaml:"drop"`
	// LoseReply does the work, and then answers with Status or, without one, closes the connection.
	LoseReply bool `yaml:"loseReply"`
	// Late is like LoseReply, but the work is done only this long after the request has failed.
	Late time.Duration `yaml:"late"`
}

// Stuck holds instances in a state when they next enter it, until [Rack.ClearFaults].
type Stuck struct {
	// State is creating, starting, stopping, rebooting or failed. A create that sticks answers 504 and its
	// disks stay creating too. A stop frees a stuck start, and a stuck stop ends after ten minutes.
	State RunState `yaml:"state"`
	// Name is a glob for the names of instances (and of disks, for creating). Empty matches all.
	Name string `yaml:"name"`
	// Times is how many get stuck; zero means all.
	Times int `yaml:"times"`
}

// Call is one boundary of an API request.
type Call struct {
	Operation, Method, Path, UserAgent string
	// Done is false before the work, and true after it, when Status is set.
	Done   bool
	Status int
}

// SetHook has hook called before and after the work of every API request; nil removes it. The hook may call
// the rack. If it returns an error the connection is closed, so that the request or its reply is lost.
func (r *Rack) SetHook(hook func(Call) error) {
	defer r.lock()()
	r.hook = hook
}

// Inject adds a fault. It fails if the fault matches no operation or does nothing.
func (r *Rack) Inject(fault Fault) error {
	if !slices.ContainsFunc(routes, func(rt route) bool { return matches(fault.Operation, rt.operation) }) {
		return fmt.Errorf("no operation matches %q", fault.Operation)
	}
	if fault.Status != 0 && (fault.Status < http.StatusBadRequest || fault.Status > 599) {
		return fmt.Errorf("status %d is not an error status", fault.Status)
	}
	if fault.Skip < 0 || fault.Times < 0 || fault.Delay < 0 || fault.Late < 0 {
		return errors.New("skip, times, delay and late cannot be negative")
	}
	if !fault.spoilsReply() && fault.Delay == 0 {
		return errors.New("a fault needs one of status, delay, drop, loseReply and late")
	}
	defer r.lock()()
	r.faults = append(r.faults, &fault)
	return nil
}

// Stick makes instances get stuck.
func (r *Rack) Stick(stuck Stuck) error {
	if !slices.Contains([]RunState{Creating, Starting, Stopping, Rebooting, Failed}, stuck.State) {
		return fmt.Errorf("state %q is not one of creating, starting, stopping, rebooting and failed", stuck.State)
	}
	defer r.lock()()
	r.sticky = append(r.sticky, &stuck)
	return nil
}

// ClearFaults undoes every [Rack.Inject] and [Rack.Stick], and lets what is stuck move on.
func (r *Rack) ClearFaults() {
	defer r.lock()()
	r.faults, r.sticky = nil, nil
	for _, finish := range r.stuckCreates {
		finish()
	}
	r.stuckCreates = nil
	for _, inst := range r.instances.byName {
		inst.stuck = false
		r.resume(inst)
	}
}

func (f Fault) spoilsReply() bool { return f.Status != 0 || f.Drop || f.LoseReply || f.Late > 0 }

func (r *Rack) takeFault(operation, userAgent string) Fault {
	for _, f := range r.faults {
		if !matches(f.Operation, operation) || !strings.HasPrefix(userAgent, f.UserAgent) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		if countDown(&f.Times) {
			r.faults = without(r.faults, f)
		}
		return *f
	}
	return Fault{}
}

func (r *Rack) sticks(state RunState, name string) bool {
	for _, s := range r.sticky {
		if s.State == state && matches(s.Name, name) {
			if countDown(&s.Times) {
				r.sticky = without(r.sticky, s)
			}
			return true
		}
	}
	return false
}

// countDown uses up one of times, where zero means endless, and reports whether that was the last.
func countDown(times *int) bool {
	if *times == 0 {
		return false
	}
	*times--
	return *times == 0
}

func matches(glob, name string) bool {
	matched, _ := path.Match(glob, name) // A malformed glob matches nothing.
	return glob == "" || matched
}
