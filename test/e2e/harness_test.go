//go:build e2e

// Package e2e tests the built programs against a real control plane and the simulated rack.
package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	// patience is far above what anything here needs, for machines under load.
	patience     = 4 * time.Minute
	pollInterval = 300 * time.Millisecond
	logLines     = 40
)

func init() { ctrllog.SetLogger(logr.Discard()) }

// sim is a cluster that belongs to one test. Its methods fail that test.
type sim struct {
	*cluster.Cluster
	t   *testing.T
	ctx context.Context
}

// startSim starts a cluster that ends with the test. With E2E_LOGS set, its logs stay in that directory.
func startSim(t *testing.T, options cluster.Options) *sim {
	t.Helper()
	if logs := os.Getenv("E2E_LOGS"); logs != "" && options.Dir == "" {
		options.Dir = filepath.Join(logs, t.Name())
	}
	c, err := cluster.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	s := &sim{Cluster: c, t: t, ctx: context.WithoutCancel(t.Context())}
	t.Cleanup(func() {
		defer c.Stop()
		s.wantNothingForbidden()
		if t.Failed() {
			s.showState()
		}
	})
	return s
}

// rackWith returns the default rack after a change.
func rackWith(change func(*rack.Config)) *rack.Config {
	config := rack.DefaultConfig()
	change(&config)
	return &config
}

// in returns the same cluster for a subtest.
func (s *sim) in(t *testing.T) *sim { return &sim{Cluster: s.Cluster, t: t, ctx: s.ctx} }

func (s *sim) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *sim) apply(manifests string) {
	s.t.Helper()
	s.must(s.Apply(s.ctx, manifests))
}

func (s *sim) create(objects ...client.Object) {
	s.t.Helper()
	for _, object := range objects {
		s.must(s.Client.Create(s.ctx, object))
	}
}

func (s *sim) remove(objects ...client.Object) {
	s.t.Helper()
	for _, object := range objects {
		s.must(client.IgnoreNotFound(s.Client.Delete(s.ctx, object)))
	}
}

func (s *sim) refresh(object client.Object) {
	s.t.Helper()
	s.must(s.Client.Get(s.ctx, client.ObjectKeyFromObject(object), object))
}

// patch applies a JSON merge patch.
func (s *sim) patch(object client.Object, format string, args ...any) {
	s.t.Helper()
	s.must(s.Client.Patch(s.ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// eventually waits until check returns nil.
func (s *sim) eventually(what string, check func() error) {
	s.t.Helper()
	began := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(began) > patience {
			s.t.Fatalf("waiting until %s: %v", what, err)
		}
		s.pause()
	}
	s.t.Logf("%s after %.1f s", what, time.Since(began).Seconds())
}

// consistently requires check to return nil for a while.
func (s *sim) consistently(what string, period time.Duration, check func() error) {
	s.t.Helper()
	for began := time.Now(); time.Since(began) < period; s.pause() {
		if err := check(); err != nil {
			s.t.Fatalf("it should hold that %s: %v", what, err)
		}
	}
}

func (s *sim) pause() {
	s.t.Helper()
	select {
	case process := <-s.Crashes():
		s.t.Fatal(process.Err())
	case <-time.After(pollInterval):
	}
}

// want is a check that got equals wanted.
func want[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}

func (s *sim) logOf(process *cluster.Process) []string {
	if process == nil {
		return nil
	}
	log, _ := os.ReadFile(process.Log)
	return strings.Split(string(log), "\n")
}

// wantNothingForbidden makes every test a test of the shipped roles.
func (s *sim) wantNothingForbidden() {
	for _, process := range []*cluster.Process{s.Provider, s.CCM} {
		for _, line := range s.logOf(process) {
			if strings.Contains(line, "is forbidden: User") {
				s.t.Errorf("%s lacks a permission: %s", process.Name, line)
				break
			}
		}
	}
}

func (s *sim) showState() {
	for _, process := range []*cluster.Process{s.Provider, s.CCM} {
		if lines := s.logOf(process); lines != nil {
			s.t.Logf("the end of %s's log:\n%s", process.Name, strings.Join(lines[max(0, len(lines)-logLines):], "\n"))
		}
	}
	if s.Rack == nil {
		return
	}
	for _, instance := range s.Rack.State().Instances {
		console, _ := s.Rack.Console(instance.ID)
		s.t.Logf("instance %s is %s; its console: %s", instance.Name, instance.State, strings.TrimSpace(console))
	}
}

func simulatorProgram(t *testing.T) string {
	t.Helper()
	path, err := cluster.FindProgram("oxide-sim")
	if err != nil {
		t.Fatal(err)
	}
	return path
}
