// Package guest stands in for the operating systems and kubelets of a simulated rack's instances.
//
// A guest knows only what a VM would: its hardware, its meta-data and its user data.
package guest

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Options says which rack's guests join which cluster.
type Options struct {
	Rack *rack.Rack
	// Cluster is an administrator's access. Guests talk to this server alone, whatever their user data names.
	Cluster *rest.Config
	Log     io.Writer
	// AgentToken is a shared token that RKE2 and K3s agents may join with.
	AgentToken string
	// AnyJoin skips the checks of endpoint, CA and token, and the failures of the user's own scripts.
	AnyJoin bool
}

// guests are all those of a rack. They share one connection and one cache.
type guests struct {
	Options
	admin, anonymous kubernetes.Interface
	identity         clusterIdentity
	version          string
	pods             *podRunner
	log              logr.Logger
	running          sync.WaitGroup

	// byInstance is by ID, and belongs to the goroutine that watches the rack.
	byInstance map[string]*guest

	mu sync.Mutex
	// kubelets holds, by Node name, the kubelets that can be heard.
	kubelets map[string]*kubelet
}

// guest is what lasts from one boot of an instance to the next.
type guest struct {
	// halt ends what the guest is doing and waits for that.
	halt func()
	// config is set once the guest has joined. From then on it has a certificate and needs no token.
	config *kubeletConfig
	// machine is kept if its user data names disks, which it must do again in every boot.
	machine *machine
	// registeredBoot is the last boot in which its kubelet registered.
	registeredBoot string
}

// Start runs the guests until stop is called. The context bounds only the start.
func Start(ctx context.Context, options Options) (stop func(), err error) {
	all, err := newGuests(options)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), all.log))
	factory := informers.NewSharedInformerFactory(all.admin, 0)
	stop = func() {
		cancel()
		all.running.Wait()
		factory.Shutdown()
	}
	if err := all.watchCluster(life, factory); err != nil {
		stop()
		return nil, err
	}
	factory.StartWithContext(life)
	if err := factory.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		stop()
		return nil, fmt.Errorf("listing Nodes and pods: %w", err)
	}
	all.running.Go(func() { all.Rack.Watch(life, func(event rack.Event) { all.handle(life, event) }) })
	return stop, nil
}

func newGuests(options Options) (all *guests, err error) {
	all = &guests{Options: options, byInstance: map[string]*guest{}, kubelets: map[string]*kubelet{}}
	all.log = funcr.New(func(_, line string) { fmt.Fprintln(options.Log, line) }, funcr.Options{LogTimestamp: true})
	config := rest.CopyConfig(options.Cluster)
	config.QPS, config.ContentType, config.UserAgent = -1, runtime.ContentTypeProtobuf, "kubelet"
	if all.identity, err = identify(config); err != nil {
		return nil, err
	}
	if all.admin, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if all.anonymous, err = kubernetes.NewForConfig(rest.AnonymousClientConfig(config)); err != nil {
		return nil, err
	}
	version, err := all.admin.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("reaching the cluster: %w", err)
	}
	all.version = version.GitVersion
	return all, nil
}

func (all *guests) watchCluster(ctx context.Context, factory informers.SharedInformerFactory) (err error) {
	nodes := factory.Core().V1().Nodes()
	_, err = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, object any) {
			if node := object.(*corev1.Node); givenUpOn(node) {
				all.kubelet(node.Name).remind()
			}
		},
		DeleteFunc: func(object any) {
			if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
				all.kubelet(name.Name).remind()
			}
		},
	})
	if err != nil {
		return err
	}
	all.pods, err = startPods(ctx, all, factory.Core().V1().Pods().Informer())
	return err
}

func (all *guests) handle(ctx context.Context, event rack.Event) {
	g := all.byInstance[event.Instance.ID]
	if g == nil {
		g = &guest{halt: func() {}}
		all.byInstance[event.Instance.ID] = g
	}
	g.halt()
	switch event.Kind {
	case rack.GuestBooted, rack.GuestResumed:
		ctx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		g.halt = func() { cancel(); <-done }
		all.running.Go(func() {
			defer close(done)
			if err := all.boot(ctx, g, event.Instance); err != nil && ctx.Err() == nil {
				all.console(event.Instance, err.Error())
			}
		})
	case rack.GuestDeleted:
		delete(all.byInstance, event.Instance.ID)
	case rack.GuestStopped, rack.GuestSilenced:
	}
}

// boot runs a guest until it loses power or fails.
func (all *guests) boot(ctx context.Context, g *guest, instance rack.Instance) (err error) {
	if g.config == nil {
		if g.config, err = all.join(ctx, g, instance); err != nil {
			return err
		}
	}
	return all.runKubelet(ctx, g, instance)
}

func (g *guest) devicesIn(ctx context.Context, instance rack.Instance) devices {
	if g.machine == nil {
		return devicesOf(instance)
	}
	m := g.machine
	if m.instance.BootID != instance.BootID {
		m = m.rebooted(ctx, instance)
	}
	// A boot that a silence has cut short is run again.
	if ctx.Err() == nil {
		g.machine = m
	}
	return m.devices
}

func (all *guests) console(instance rack.Instance, line string) {
	all.log.Info(line, "instance", instance.Name)
	_ = all.Rack.WriteConsole(instance.ID, line+"\n") // Fails only if the instance is gone.
}

// kubelet returns nil if the Node's kubelet is down, silent or not ours.
func (all *guests) kubelet(node string) *kubelet {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.kubelets[node]
}
