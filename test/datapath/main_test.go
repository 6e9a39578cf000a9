//go:build datapath && linux

// Package datapath sends real packets to LoadBalancer Services. Each node and pod is a network namespace, each node
// runs kube-proxy, and nftables does the rack's NAT and firewall from the simulated rack's state.
//
// The test itself runs in a new namespace, which stands for the rack's network and has no route out. No namespace has
// a name, so the kernel removes them all when the test ends, however it ends.
package datapath

import (
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/netns"
)

func TestMain(m *testing.M) { netns.Main(m, "conntrack", "ip", "iptables", "nft", "nsenter") }
