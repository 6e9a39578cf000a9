package realguest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/vpc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Options says which rack's guests to run, and from what.
type Options struct {
	Rack    *rack.Rack
	Network *vpc.Network
	// Image is a directory that hack/node-image/build.sh made.
	Image string
	// StateDir is for mounts and runc's files. LogDir gets each guest's console, as NAME.log.
	StateDir, LogDir string
	CgroupPrefix     string
	// Cluster is an administrator's access, by which fixed nodes are let in.
	Cluster *rest.Config
}

// Guests are the real guests of a rack.
type Guests struct {
	options Options
	fixed   *fixedNodes
	disks   *disks
	stop    func()

	mu sync.Mutex
	// machines is indexed by each one's number on the network, less one. A deleted instance leaves a nil.
	machines []*machine
}

// Start returns once the fixed nodes have joined. The context bounds only that wait.
func Start(ctx context.Context, options Options) (*Guests, error) {
	if err := errors.Join(os.MkdirAll(options.StateDir, 0o700), os.MkdirAll(options.LogDir, 0o700)); err != nil {
		return nil, err
	}
	fixed, err := admitFixedNodes(ctx, options.Cluster)
	if err != nil {
		return nil, err
	}
	g := &Guests{options: options, fixed: fixed, disks: newDisks(options.StateDir)}
	options.Rack.OnCopy(g.copy)
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() { options.Rack.Watch(life, g.handle) })
	g.stop = func() { cancel(); watching.Wait() }
	if err := fixed.await(ctx, options.Rack, options.LogDir); err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// Stop kills every guest, and lets go of the disks.
func (g *Guests) Stop() {
	g.stop()
	g.options.Rack.OnCopy(nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.machines {
		if m != nil {
			m.remove()
		}
	}
	g.machines = nil
	g.disks.keepOnly(func() rack.State { return rack.State{} })
}

// Exec runs a program in a guest that is up, and returns its output.
func (g *Guests) Exec(ctx context.Context, instance string, command ...string) ([]byte, error) {
	found, ok := g.options.Rack.Instance(instance)
	if !ok {
		return nil, fmt.Errorf("the rack has no instance %s", instance)
	}
	return runc(ctx, g.options.StateDir, append([]string{"exec", "--ignore-paused", containerName(found)}, command...)...).CombinedOutput()
}

// handle leaves silence to the network, which drops a silent guest's packets.
func (g *Guests) handle(event rack.Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	instance := event.Instance
	at := slices.IndexFunc(g.machines, func(m *machine) bool { return m != nil && m.id == instance.ID })
	switch {
	case event.Kind == rack.GuestBooted:
		if err := g.boot(at, instance); err != nil {
			g.console(instance).printf("oxide-sim: cannot boot: %v\n", err)
		}
	case event.Kind == rack.GuestStopped && at >= 0:
		g.machines[at].powerOff()
	case event.Kind == rack.GuestDeleted && at >= 0:
		g.machines[at].remove()
		g.machines[at] = nil
	}
	g.disks.keepOnly(g.options.Rack.State)
}

// copy pauses a disk's guest, whose programs would otherwise never leave it unchanged for long enough.
func (g *Guests) copy(c rack.Copy) error {
	name := containerName(rack.Instance{ID: c.InstanceID})
	// The pause fails if the guest is not up.
	if c.InstanceID != "" && runc(context.Background(), g.options.StateDir, "pause", name).Run() == nil {
		defer func() { _ = runc(context.Background(), g.options.StateDir, "resume", name).Run() }() // It may have been killed.
	}
	err := g.disks.copy(c.From, c.To)
	if err != nil {
		fmt.Fprintf(os.Stderr, "oxide-sim: copying the content of %s: %v\n", c.From, err)
	}
	return err
}

func (g *Guests) boot(at int, instance rack.Instance) (err error) {
	if instance.Image.NeverJoins {
		return fmt.Errorf("the image %s never joins", instance.Image.Name)
	}
	if at < 0 {
		if at = slices.Index(g.machines, nil); at < 0 {
			if at = len(g.machines); at == math.MaxUint8 {
				return fmt.Errorf("there can be %d real guests at most", math.MaxUint8)
			}
			g.machines = append(g.machines, nil)
		}
		g.machines[at] = &machine{
			Options: g.options, id: instance.ID, number: uint8(at + 1), dir: filepath.Join(g.options.StateDir, instance.ID),
		}
	}
	if instance.Fixed != nil {
		if instance.UserData, err = g.fixed.userData(instance); err != nil {
			return err
		}
	}
	attached, err := g.disks.attachedTo(instance)
	if err != nil {
		return err
	}
	return g.machines[at].powerOn(instance, attached, g.console(instance))
}

func (g *Guests) console(instance rack.Instance) console {
	return console{rack: g.options.Rack, instanceID: instance.ID, log: consoleLog(g.options.LogDir, instance)}
}
