package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/capture"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
)

func captureCommand(a *app) *cobra.Command {
	var noCluster bool
	command := &cobra.Command{
		Use:   "capture",
		Short: "Print a rack file of this project, for what-if runs with oxide-sim",
		Long: `Print a rack file of this project, for what-if runs with oxide-sim.

It holds the quota, what others use of it, images, subnets, pools, and the cluster's fixed
nodes. It holds no secret, and nothing is changed.`,
		Example: `  kubectl oxide capture > rack.yaml
  oxide-sim up --rack rack.yaml`,
		RunE: action(func(ctx context.Context) error {
			source, err := captureSource(ctx, a, noCluster)
			if err != nil {
				return orWithoutCluster(err, "To capture the project alone, pass --no-cluster.")
			}
			file, err := source.Capture(ctx)
			if err != nil {
				return err
			}
			return file.Write(a.Out, a.format)
		}),
	}
	command.Flags().BoolVar(&noCluster, "no-cluster", false, "Read no cluster: list no fixed nodes, and count every instance as another tenant's")
	return command
}

func captureSource(ctx context.Context, a *app, noCluster bool) (capture.Source, error) {
	if noCluster {
		s, err := a.connectRack(ctx)
		return capture.Source{Rack: s.rack}, err
	}
	s, err := a.connect(ctx)
	if err != nil {
		return capture.Source{}, err
	}
	c, err := cluster.Read(ctx, s.kube)
	return capture.Source{Rack: s.rack, Cluster: c, ClusterID: s.installed.ClusterID()}, err
}
