package values

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

// PrivateAddress is where the CCM lists a holder's private IP, or empty for the chart's default. It is also a flag's value.
type PrivateAddress string

// Set reads one of the two modes.
func (p *PrivateAddress) Set(text string) error {
	if text != cluster.PrivateAddressInStatus && text != cluster.PrivateAddressInCompanion {
		return errors.New("use Status or Companion")
	}
	*p = PrivateAddress(text)
	return nil
}

func (p *PrivateAddress) String() string { return string(*p) }

// Type names the flag's value in the help.
func (*PrivateAddress) Type() string { return "mode" }

// Target is what a values file is written for.
type Target struct {
	Path      string
	Overwrite bool
	Rack      *oxide.Client
	// Kube is nil if the cluster is out of reach. AnyCluster is set if it may not be the one that is meant.
	Kube       client.Reader
	AnyCluster bool
}

// PrivateAddress gives a new installation companions, and any other the mode that it has.
//
// The chart's default is Status, so that an upgrade changes no Service's status. These values may be used for an upgrade
// too, so any sign of an earlier installation counts: its values file, its CCM, or an address that it serves.
func (t Target) PrivateAddress(ctx context.Context) (mode PrivateAddress, isNew bool, err error) {
	text, err := textfile.Read(t.Path)
	hasFile := !errors.Is(err, fs.ErrNotExist)
	var saved Values
	_ = yaml.Unmarshal(text, &saved) // Save reports a file that cannot be read, unless it is to be replaced.
	if saved.PrivateAddress != "" || (hasFile && !t.Overwrite) {
		return saved.PrivateAddress, false, nil
	}
	found := t.lookInCluster(ctx)
	switch {
	case found.companions:
		return cluster.PrivateAddressInCompanion, false, nil
	case hasFile || found.installed:
		return "", false, nil
	case !found.read || t.AnyCluster:
		addresses, err := project.ReadAddresses(ctx, t.Rack)
		if err != nil || slices.ContainsFunc(addresses, mayBeServed) {
			return "", false, err
		}
	}
	return cluster.PrivateAddressInCompanion, true, nil
}

type installation struct{ read, installed, companions bool }

func (t Target) lookInCluster(ctx context.Context) installation {
	if t.Kube == nil {
		return installation{}
	}
	installed, err := cluster.ReadInstallation(ctx, t.Kube)
	if err != nil || installed.CCM != nil {
		return installation{err == nil, installed.CCM != nil, installed.UsesCompanions()}
	}
	owners, err := cluster.ReadOwners(ctx, t.Kube)
	return installation{read: err == nil, installed: slices.ContainsFunc(owners.Services, func(service corev1.Service) bool {
		return len(service.Status.LoadBalancer.Ingress) > 0
	})}
}

// mayBeServed counts any attached address, as a borrowed one has no mark.
func mayBeServed(address project.Address) bool {
	_, marked := ownership.ParseMark(address.Description)
	return marked || address.InstanceID != ""
}
