package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/check"
)

func checkCommand(a *app) *cobra.Command {
	var strict bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Check the rack, the token and the cluster, and say how to fix what is wrong",
		Long: `Check the rack, the token and the cluster, and say how to fix what is wrong.

Run it before you install, and whenever something is amiss. Once the charts are installed,
it judges the token in their Secret rather than yours. It changes nothing.`,
		Example: `  kubectl oxide check --project k8s
  kubectl oxide check --strict -o json`,
		RunE: action(func(ctx context.Context) error {
			report := check.Checker{Login: a.login, Kube: a.kube, ProxyStats: a.proxyStats, RackOptions: a.rackOptions, Clock: a.clock}.Run(ctx)
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := a.format.Write(a.Out, report); err != nil {
				return err
			}
			if report.Failures > 0 || (strict && report.Warnings > 0) {
				return errCheckFailed
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&strict, "strict", false, "Fail on warnings too")
	return command
}
