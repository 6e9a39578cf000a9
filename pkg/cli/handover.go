package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/handover"
)

func handOverCommand(a *app) *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "hand-over",
		Short: "Clear up after going back to Oxide's cloud controller manager",
		Long: `Clear up after going back to Oxide's cloud controller manager.

It removes what ours wrote in the cluster: conditions on Services, companion Services, placeholder pods and annotations on Nodes.
It refuses while ours still runs. It changes nothing on the rack, and needs no Oxide login.`,
		Example: "  kubectl oxide hand-over --dry-run",
		PreRunE: refuseNamespace,
		RunE: action(func(ctx context.Context) error {
			kube, err := a.kube()
			if err != nil {
				return err
			}
			result, err := handover.Run(ctx, kube, dryRun)
			if err != nil {
				return err
			}
			return a.format.Write(a.Out, result)
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "Only print what would be removed")
	return command
}
