package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/login"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
)

// watchInterval spares the rack's API, which other tenants share, and the API server.
const watchInterval = 5 * time.Second

func statusCommand(a *app) *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show quota, nodes, rolls, addresses, and why anything is pending",
		Long: `Show quota, nodes, rolls, addresses, and why anything is pending.

With -n, it shows only that namespace's pods, Services, addresses and volumes. With no Oxide login, it shows what the cluster knows.`,
		Example: `  kubectl oxide status
  kubectl oxide status --watch -n shop
  kubectl oxide status -o json | jq .quota.cpus.free`,
		RunE: action(func(ctx context.Context) error {
			if watch {
				return watchStatus(ctx, a)
			}
			return printStatus(ctx, a)
		}),
	}
	command.Flags().BoolVarP(&watch, "watch", "w", false, "Show it again whenever it changes")
	return command
}

// printStatus fails after it has printed if there is a login but no rack, so that a script does not miss the quota.
func printStatus(ctx context.Context, a *app) error {
	report, rackErr, err := readStatus(ctx, a)
	if err != nil {
		return err
	}
	if errors.Is(rackErr, login.ErrNoLogin) {
		rackErr = nil
	}
	return errors.Join(a.format.Write(a.Out, report), rackErr)
}

// watchStatus outlasts any error but the first, as it is most wanted while the rack or the control plane is being updated.
func watchStatus(ctx context.Context, a *app) error {
	screen := output.Screen{Out: a.Out, Format: a.format}
	for first := true; ctx.Err() == nil; first = false {
		switch report, _, err := readStatus(ctx, a); {
		case err == nil:
			if err := screen.Show(report); err != nil {
				return err
			}
		case first:
			return err
		case ctx.Err() == nil:
			a.warn(err.Error())
			screen.Disturb()
		}
		select {
		case <-ctx.Done():
		case <-a.clock.After(watchInterval):
		}
	}
	return ctx.Err()
}

// readStatus does without a rack that it cannot connect to, and returns why as rackErr.
func readStatus(ctx context.Context, a *app) (report status.Status, rackErr, err error) {
	s, rackErr := a.connectRack(ctx)
	if s.kube, err = a.kube(); err == nil {
		s.installed, err = cluster.ReadInstallation(ctx, s.kube)
	}
	if err != nil {
		return report, nil, errors.Join(rackErr, err)
	}
	facts := status.Facts{ClusterID: s.installed.ClusterID(), Project: s.installed.Project(), Namespace: *a.kubeFlags.Namespace, RackErr: rackErr}
	if facts.Facts, err = explain.Read(ctx, s.kube, s.installed, a.clock); err != nil {
		return report, nil, err
	}
	facts.ProxyStats = a.proxyStats
	if rackErr == nil {
		if err := readRack(ctx, s, &facts); err != nil {
			return report, nil, err
		}
	}
	if report, err = status.Summarize(ctx, facts); err != nil {
		return report, nil, fmt.Errorf("reading the cluster: %w", err)
	}
	return report, rackErr, nil
}

func readRack(ctx context.Context, s session, facts *status.Facts) error {
	if err := s.mismatch(); err != nil {
		return err
	}
	inventory, err := project.ReadInventory(ctx, s.rack)
	if err != nil {
		return err
	}
	facts.Project, facts.Host, facts.Inventory = s.identity.Project.Name, s.rack.Host(), &inventory
	facts.Utilization, err = s.rack.UtilizationView(ctx)
	return err
}
