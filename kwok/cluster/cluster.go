// Package cluster runs a real Kubernetes control plane on this machine, with a simulated rack, its guests,
// and the real provider and CCM. Any number can run side by side.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// EnvFile is the name in [Cluster.Dir] under which `oxide-sim up` writes [Cluster.Env].
const EnvFile = "env"

// Cluster is a running cluster. Fields of the parts that were left out are zero.
type Cluster struct {
	// Dir holds a NAME.log for each program.
	Dir string
	// Kubeconfig is the path of an administrator's kubeconfig. Config, Client and Clientset use the same identity.
	Kubeconfig string
	Config     *rest.Config
	// Client knows Kubernetes', Karpenter's and the provider's types, and has no cache.
	Client    client.WithWatch
	Clientset kubernetes.Interface

	Rack    *rack.Rack
	RackURL string
	// TokenFile is where the provider and the CCM read the rack's token.
	TokenFile string
	// Real is nil unless the guests are real.
	Real Real

	APIServer, ControllerManager, Scheduler *Process
	Provider, CCM                           *Process

	options Options
	// stateDir holds keys and etcd's data, which are of no use after Stop.
	stateDir string
	crashes  chan *Process

	rolesOnce sync.Once
	rolesErr  error

	mu       sync.Mutex
	cleanups []func()
}

// Start returns once everything is ready. The context bounds only the start; call [Cluster.Stop] afterwards.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{options: options.withDefaults(), crashes: make(chan *Process, 16)}
	for _, step := range []func(context.Context) error{c.makeDirs, c.startRack, c.startAPIServer, c.install, c.startClients} {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, err
		}
	}
	return c, nil
}

// Stop ends all that the cluster started, and waits for it. It may be called more than once.
func (c *Cluster) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
	c.cleanups = nil
}

// Crashes receives each process that ends without having been told to.
func (c *Cluster) Crashes() <-chan *Process { return c.crashes }

// Env returns the NAME=value pairs that point kubectl and Oxide's tools at the cluster and its rack.
func (c *Cluster) Env() []string {
	env := []string{"KUBECONFIG=" + c.Kubeconfig}
	if c.Rack != nil {
		env = append(env, "OXIDE_HOST="+c.RackURL, "OXIDE_TOKEN="+c.Rack.Token(), "OXIDE_PROJECT="+c.Rack.Project())
	}
	return env
}

func (c *Cluster) onStop(cleanup func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups = append(c.cleanups, cleanup)
}

func (c *Cluster) closeOnStop(closer io.Closer) { c.onStop(func() { _ = closer.Close() }) }

func (c *Cluster) makeDirs(context.Context) (err error) {
	dir := c.options.Dir
	if dir == "" {
		if dir, err = c.tempDir(); err != nil {
			return err
		}
	}
	if c.Dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(c.Dir, ".lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return fmt.Errorf("another simulator is running in %s: stop it or choose another directory", c.Dir)
	} else if err != nil {
		return err
	}
	c.closeOnStop(lock)
	c.stateDir = filepath.Join(c.Dir, ".oxide-sim-state")
	if err := c.clearStaleState(); err != nil {
		return err
	}
	c.onStop(func() { _ = os.RemoveAll(c.stateDir) })
	return os.Mkdir(c.stateDir, 0o700)
}

// clearStaleState removes what a killed simulator left. Its env file would pass for a sign that this one is ready.
func (c *Cluster) clearStaleState() error {
	if _, err := os.Stat(c.stateDir); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	_ = os.Remove(filepath.Join(c.Dir, EnvFile))
	return os.RemoveAll(c.stateDir)
}

func (c *Cluster) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "oxide-sim-")
	if err == nil {
		c.onStop(func() { _ = os.RemoveAll(dir) })
	}
	return dir, err
}

func (c *Cluster) statePath(name string) string { return filepath.Join(c.stateDir, name) }

func (c *Cluster) logPath(name string) string { return filepath.Join(c.Dir, name+".log") }

// startClients starts, side by side, all that needs only the API server.
func (c *Cluster) startClients(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startControllerManager(ctx) })
	group.Go(c.startScheduler)
	if c.options.has(Guests) {
		group.Go(func() error { return c.startGuests(ctx) })
	}
	if c.options.has(Provider) {
		group.Go(func() error { return c.StartProvider(ctx, c.options.Provider) })
	}
	if c.options.has(CCM) {
		group.Go(func() error { return c.StartCCM(ctx, c.options.CCM) })
	}
	return group.Wait()
}

func (c *Cluster) createLog(name string) (*os.File, error) {
	log, err := os.OpenFile(c.logPath(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		c.closeOnStop(log)
	}
	return log, err
}
