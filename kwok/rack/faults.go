package rack

import (
	"path"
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

func (f Fault) failsRequest() bool { return f.Status != 0 || f.Drop || f.LoseReply || f.Late > 0 }

// faults holds what a test has asked to go wrong.
type faults struct {
	injected []*Fault
	sticky   []*Stuck
	// stuckCreates finish the creates that stuck, once faults are cleared.
	stuckCreates []func()
	hook         func(Call) error
}

func (fs *faults) take(operation, userAgent string) Fault {
	for _, f := range fs.injected {
		if !matches(f.Operation, operation) || !strings.HasPrefix(userAgent, f.UserAgent) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		if countDown(&f.Times) {
			fs.injected = without(fs.injected, f)
		}
		return *f
	}
	return Fault{}
}

func (fs *faults) sticks(state RunState, name string) bool {
	for _, s := range fs.sticky {
		if s.State == state && matches(s.Name, name) {
			if countDown(&s.Times) {
				fs.sticky = without(fs.sticky, s)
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
