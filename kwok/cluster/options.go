package cluster

import (
	"net/netip"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/vpc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Part is a set of things that a cluster can run without.
type Part uint

// Leaving out the rack leaves out the guests, the provider and the CCM, and leaving out the CRDs the provider.
const (
	CRDs Part = 1 << iota
	Rack
	Guests
	Provider
	CCM
)

// Options describes a cluster. The zero value runs everything, on the default rack.
type Options struct {
	// Dir receives logs and the kubeconfig. If it is empty, a temporary directory lasts until [Cluster.Stop].
	Dir string
	// BinDir holds the programs. By default they are looked for beside the running executable,
	// and then in bin/ of the working directory and its parents.
	BinDir  string
	Without Part
	// Rack defaults to [rack.DefaultConfig]. Its NodeLease also sets how long the control plane waits for a heartbeat.
	Rack *rack.Config
	// Beside is a running cluster whose rack this one shares, in place of Rack. Guests join only that one.
	Beside *Cluster
	// Address is where the API server listens, by default 127.0.0.1. It is for tests in a network namespace of their own.
	Address netip.Addr
	// AgentToken is a shared join token that RKE2 and K3s guests may use in place of a bootstrap token.
	AgentToken string
	// AnyJoin lets in guests whose user data names another cluster's endpoint, CA or token.
	AnyJoin bool
	// RealGuests, if set, takes the place of simulated ones. Address, AgentToken and AnyJoin do not apply to them.
	RealGuests *RealGuests

	Provider, CCM                           Extra
	APIServer, ControllerManager, Scheduler Extra
}

// Extra is added to a program's arguments and environment, and overrides what is there.
type Extra struct {
	Args []string
	// Env holds NAME=value pairs.
	Env []string
}

func (o Options) withDefaults() Options {
	if o.Rack == nil {
		o.Rack = new(rack.DefaultConfig())
	}
	if o.RealGuests != nil {
		o.Address = vpc.ControlPlane
	} else if !o.Address.IsValid() {
		o.Address = loopback
	}
	if o.Beside != nil {
		o.Without |= Guests
	}
	if !o.has(Rack) {
		o.Without |= Guests | Provider | CCM
	}
	if !o.has(CRDs) {
		o.Without |= Provider
	}
	return o
}

func (o Options) has(part Part) bool { return o.Without&part == 0 }
