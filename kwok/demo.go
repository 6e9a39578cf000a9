package main

import (
	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/demo"
)

func newDemoCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Scale a workload up and down on a simulated rack, narrated",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), cmd.OutOrStdout(), dir) },
	}
	cmd.Flags().StringVar(&dir, "dir", "", "directory for logs (default: a temporary one, kept if the demo fails)")
	return cmd
}
