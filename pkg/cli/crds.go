package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/crds"
)

func crdsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "crds",
		Short: "Print the CRDs of this version, Karpenter's and the provider's",
		Long: `Print the CRDs of this version, Karpenter's and the provider's.

The provider's chart applies them itself, unless crds.install is false. This needs no cluster
and no rack, so it cannot tell whether the cluster's are newer.`,
		Example: `  kubectl oxide crds | kubectl apply --server-side --force-conflicts -f -`,
		RunE: action(func(context.Context) error {
			objects, err := crds.Manifests()
			if err != nil {
				return err
			}
			return a.format.WriteObjects(a.Out, objects)
		}),
	}
}
