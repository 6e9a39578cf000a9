package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
)

const (
	pollInterval     = 200 * time.Millisecond
	progressInterval = 5 * time.Second
)

var errTimeout = errors.New("the scenario's timeout has passed")

// run is a scenario under way.
//
// Nothing says when Karpenter is done, so a run polls: it takes a view of the cluster and the rack, adds it to the
// timeline, and takes the steps that are due, all in one goroutine. The cluster has settled once the views have stayed
// the same for long enough, which is longer while something is unfinished, since a controller may be backing off.
type run struct {
	*Scenario
	cluster  *cluster.Cluster
	cache    cache.Cache
	progress io.Writer

	began        time.Time
	view         *view
	polledAt     time.Time
	timeline     *timeline
	applied      []manifest.Object
	undos        []undo
	outages      int
	wantedImages map[string]string

	lastProgress   string
	lastProgressAt time.Duration
}

// undo ends a step that lasts for a while.
type undo struct {
	at   time.Duration
	text string
	do   func() error
}

// Run starts a cluster with its logs in dir, if given, and plays the scenario on it in real time.
// A missed expectation is in the report; an error means that there is no verdict.
func (s *Scenario) Run(ctx context.Context, dir string, progress io.Writer) (*report.Report, error) {
	fmt.Fprintf(progress, "%s: starting the control plane, the rack and the controllers\n", s.Name)
	c, err := cluster.Start(ctx, cluster.Options{
		Dir: dir, Rack: &s.Rack.config, AnyJoin: true,
		Provider: cluster.Extra{Args: s.providerArgs()}, CCM: cluster.Extra{Args: s.ccmArgs()},
	})
	if err != nil {
		return nil, err
	}
	defer c.Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{Scenario: s, cluster: c, progress: progress, timeline: newTimeline(), wantedImages: map[string]string{}}
	if err := r.getReady(ctx); err != nil {
		return nil, err
	}
	err = r.play(ctx)
	if err != nil && !errors.Is(err, errTimeout) {
		return nil, err
	}
	return r.conclude(ctx, err == nil)
}

// providerArgs undoes the simulator's quick refresh of NodeClasses, which would inflate the count of API calls.
func (s *Scenario) providerArgs() []string {
	return append([]string{"--nodeclass-refresh-interval=1m"}, s.ProviderArgs...)
}

// ccmArgs has the CCM open the firewall for a scenario that does not say how it is opened, as it would serve nothing.
func (s *Scenario) ccmArgs() []string {
	if !s.assumesFirewallMode() {
		return s.CCMArgs
	}
	return append([]string{"--firewall-mode=Frontend"}, s.CCMArgs...)
}

func (s *Scenario) assumesFirewallMode() bool {
	return len(s.Rack.config.OpenPorts) == 0 && !slices.ContainsFunc(s.CCMArgs, func(arg string) bool { return strings.HasPrefix(arg, "--firewall-mode") })
}

// getReady waits for the fixed nodes, or else Karpenter would launch nodes for pods that fit on them.
func (r *run) getReady(ctx context.Context) (err error) {
	if r.cache, err = startCache(ctx, r.cluster); err != nil {
		return err
	}
	if err := addStorage(ctx, r.cluster.Client, r.LocalStorageClasses); err != nil {
		return err
	}
	for r.began = time.Now(); ; {
		if err := r.poll(ctx); err != nil {
			return err
		}
		if r.view.readyNodes() == len(r.view.rack.Instances) {
			break
		}
		if r.elapsed() > max(r.Patience, time.Minute) {
			return fmt.Errorf("only %d of the %d fixed nodes became ready", r.view.readyNodes(), len(r.view.rack.Instances))
		}
	}
	r.cluster.Rack.ResetRequests()
	r.began = time.Now()
	r.timeline.record(0, r.view, nil)
	return nil
}

func (r *run) play(ctx context.Context) error {
	r.announce(fmt.Sprintf("apply the manifests (%d objects)", len(r.initial.Objects)))
	if err := r.apply(ctx, r.initial); err != nil {
		return err
	}
	for _, step := range r.Steps {
		previous := r.elapsed()
		due := r.settled
		switch {
		case step.At != nil:
			due = func() bool { return r.elapsed() >= *step.At }
		case step.After != nil:
			due = func() bool { return r.elapsed() >= previous+*step.After }
		}
		if err := r.watchUntil(ctx, due); err != nil {
			return err
		}
		r.announce(step.action.String())
		if err := step.action.do(ctx, r); err != nil {
			return fmt.Errorf("the step on line %d: %w", step.line, err)
		}
	}
	return r.watchUntil(ctx, r.settled)
}

func (r *run) watchUntil(ctx context.Context, done func() bool) error {
	// The quiet counts from the end of the last step, however long that took.
	r.timeline.lastChange = r.elapsed()
	for !done() {
		if err := r.watch(ctx); err != nil {
			return err
		}
	}
	return nil
}

// watch records one more view, and does what it calls for.
func (r *run) watch(ctx context.Context) error {
	if r.elapsed() > r.Timeout {
		return errTimeout
	}
	if err := r.poll(ctx); err != nil {
		return err
	}
	r.timeline.record(r.elapsed(), r.view, r.cluster.Rack.Requests())
	r.showProgress()
	return errors.Join(bindClaims(ctx, r.cluster.Client, r.view.volumeClaims.Items, r.classes), r.undoWhatIsDue())
}

// poll takes a new view once one is due.
func (r *run) poll(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case process := <-r.cluster.Crashes():
		return process.Err()
	case <-time.After(pollInterval - time.Since(r.polledAt)):
	}
	r.view, err = takeView(ctx, r.cache, r.cluster.Rack)
	r.view.wantedImages, r.polledAt = r.wantedImages, time.Now()
	return err
}

func (r *run) settled() bool {
	quiet := r.Settle
	if r.timeline.unfinished {
		quiet = max(quiet, r.patience())
	}
	return len(r.undos) == 0 && r.elapsed()-r.timeline.lastChange >= quiet
}

// patience allows for the rack's own slowness, during which nothing seems to happen.
func (s *Scenario) patience() time.Duration {
	l := s.Rack.config.Latency
	return s.Patience + l.DiskCreate + l.Start + l.Boot + l.Stop
}

func (r *run) elapsed() time.Duration { return time.Since(r.began) }

func (r *run) later(wait time.Duration, text string, do func() error) {
	r.undos = append(r.undos, undo{r.elapsed() + wait, text, do})
}

func (r *run) undoWhatIsDue() error {
	var errs []error
	r.undos = slices.DeleteFunc(r.undos, func(u undo) bool {
		if u.at > r.elapsed() {
			return false
		}
		if u.text != "" {
			r.announce(u.text)
		}
		errs = append(errs, u.do())
		return true
	})
	return errors.Join(errs...)
}

func (r *run) announce(text string) {
	r.timeline.lastChange = r.elapsed()
	r.timeline.steps = append(r.timeline.steps, report.Step{At: report.ToSeconds(r.elapsed()), Text: text})
	r.say("> " + text)
}

func (r *run) showProgress() {
	now := r.timeline.latest
	line := fmt.Sprintf("  pods: %d running, %d waiting; nodes: %d of %d ready; vCPUs: %v of %v",
		now.PodsRunning, now.PodsWaiting, now.NodesReady, now.Nodes, now.CPUs.Used+now.CPUs.Others, now.CPUs.Quota)
	// A line that has not changed is repeated now and then, to show that the run is alive.
	since := r.elapsed() - r.lastProgressAt
	if (line != r.lastProgress && since >= progressInterval) || since >= 6*progressInterval {
		r.lastProgress, r.lastProgressAt = line, r.elapsed()
		r.say(line)
	}
}

func (r *run) say(text string) {
	fmt.Fprintf(r.progress, "%7s %s\n", r.elapsed().Round(time.Second), text)
}
