package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/namespace"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/realguest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/vpc"
)

// syncInterval is how soon the network shows a change that did not come through the API.
const syncInterval = 200 * time.Millisecond

// Isolate runs the program again, in network, mount and PID namespaces that vanish with it, as [RealGuests] need.
// It returns only in that child, or with an error. Call it first in main or TestMain.
func Isolate() error { return namespace.Isolate() }

// realGuests implements [Real].
type realGuests struct {
	*vpc.Network
	*realguest.Guests
	image string
}

func (*realGuests) Net() string { return namespace.Current().Net }

// startNetwork returns where the rack's API is to listen, and a handler for it that keeps the network up to date.
func (c realSimulation) startNetwork() (_ netip.Addr, _ http.Handler, err error) {
	if namespace.Current() == nil {
		return netip.Addr{}, nil, errors.New("real guests need namespaces of their own: call cluster.Isolate first")
	}
	g := &realGuests{}
	if g.image, err = c.findNodeImage(); err != nil {
		return netip.Addr{}, nil, err
	}
	log, err := c.work.createLog("network")
	if err != nil {
		return netip.Addr{}, nil, err
	}
	if g.Network, err = vpc.New(c.Rack); err != nil {
		return netip.Addr{}, nil, err
	}
	c.Real = g
	c.work.onStop(g.Close)
	return vpc.Services, c.following(g.Network, log), nil
}

func (c realSimulation) following(network *vpc.Network, log io.Writer) http.Handler {
	follow := func() {
		if err := network.Sync(); err != nil {
			fmt.Fprintln(log, err)
		}
	}
	var running sync.WaitGroup
	stop := make(chan struct{})
	running.Go(func() { wait.Until(follow, syncInterval, stop) })
	c.work.onStop(func() { close(stop); running.Wait() })
	// net/http holds a short reply back until the handler returns, so the caller learns of a change after it is made.
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c.Rack.ServeHTTP(w, request)
		if request.Method != http.MethodGet {
			follow()
		}
	})
}

func (c realSimulation) startGuests(ctx context.Context) (err error) {
	g := c.Real.(*realGuests)
	// Every address of this namespace is the site's, and a client takes only localhost for a registry without TLS.
	if _, err := c.work.serve(fmt.Sprint(":", realguest.RegistryPort), realguest.NewRegistry(g.image)); err != nil {
		return err
	}
	if err := realguest.PushImages(g.image); err != nil {
		return err
	}
	if err := c.startDNS(g.image); err != nil {
		return err
	}
	g.Guests, err = realguest.Start(ctx, realguest.Options{
		Rack: c.Rack, Network: g.Network, Image: g.image, Cluster: c.Config,
		StateDir: c.work.statePath("guests"), LogDir: filepath.Join(c.Dir, "consoles"), CgroupPrefix: namespace.Current().CgroupPrefix,
	})
	if err != nil {
		return err
	}
	c.work.onStop(g.Stop)
	return nil
}

// corefile is kubeadm's, less the forwarding to a resolver, since there is none.
const corefile = `.:53 {
	bind %s
	errors
	kubernetes cluster.local in-addr.arpa ip6.arpa {
		kubeconfig %q %s
		pods insecure
		ttl 30
	}
	loadbalance
}
`

// startDNS runs CoreDNS beside the control plane. As a pod, it would make Karpenter launch a node, and die with one.
func (c realSimulation) startDNS(image string) error {
	kubeconfig, err := filepath.Abs(c.Kubeconfig)
	if err != nil {
		return err
	}
	if err := c.work.writeState("Corefile", fmt.Appendf(nil, corefile, vpc.ControlPlane, kubeconfig, contextName)); err != nil {
		return err
	}
	_, err = c.Run(Command{Name: "coredns", Path: filepath.Join(image, "coredns"), Args: []string{"-conf", c.work.statePath("Corefile")}})
	return err
}
