package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// RealGuests makes each instance a node with a real kubelet, containerd and kube-proxy, on a network that carries
// packets as the rack does. It needs Linux, root, and a process that has called [Isolate] and runs one cluster at a time.
type RealGuests struct {
	// Image is the directory that `make node-image` fills. By default it is .cache/node-image beside the programs' directory.
	Image string
	// ProxyMode is kube-proxy's: iptables, which is the default, or nftables.
	ProxyMode string
}

// Real reaches into a cluster of [RealGuests].
type Real interface {
	// Net is the path of the network namespace from which the cluster, the rack and its addresses can be reached.
	Net() string
	// Exec runs a program in an instance, given by name or ID, and returns its output.
	Exec(ctx context.Context, instance string, command ...string) ([]byte, error)
	// Sync applies the rack's state to the network. That also happens with each write to the API, and five times a second.
	Sync() error
	// Denied counts the packets that the VPC's firewall has dropped.
	Denied() (int, error)
}

// realSimulation starts the network and the guests of a cluster with [RealGuests].
type realSimulation struct{ *Cluster }

func (o Options) proxyMode() string {
	if o.RealGuests == nil {
		return "iptables"
	}
	return cmp.Or(o.RealGuests.ProxyMode, "iptables")
}

func (c realSimulation) findNodeImage() (string, error) {
	image := c.options.RealGuests.Image
	if image == "" {
		kubectl, err := c.Program("kubectl")
		if err != nil {
			return "", err
		}
		image = filepath.Join(kubectl, "..", "..", ".cache", "node-image")
	}
	if _, err := os.Stat(filepath.Join(image, "coredns")); err != nil {
		return "", fmt.Errorf("%s holds no node image, or an old one: `make node-image` builds one", image)
	}
	return filepath.Abs(image)
}
