package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

const restartDelay = 2 * time.Second

var optionalParts = map[string]cluster.Part{"karpenter": cluster.Provider, "ccm": cluster.CCM}

func newUpCommand() *cobra.Command {
	var (
		options  cluster.Options
		rackFile string
		without  []string
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster, a rack, the provider and the CCM until interrupted",
		Long: "Run a cluster, a rack, the provider and the CCM until interrupted.\n\n" +
			"Once all is ready, DIR/env holds export lines for KUBECONFIG, OXIDE_HOST, OXIDE_TOKEN and OXIDE_PROJECT.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, name := range without {
				if optionalParts[name] == 0 {
					return fmt.Errorf("--without takes karpenter and ccm, not %q", name)
				}
				options.Without |= optionalParts[name]
			}
			config, err := loadRack(rackFile)
			if err != nil {
				return err
			}
			options.Rack = &config
			if err := up(cmd.Context(), cmd.OutOrStdout(), options); cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&options.Dir, "dir", "", "directory for env, the kubeconfig and logs (default: a temporary one)")
	cmd.Flags().StringVar(&rackFile, "rack", "", "rack file")
	cmd.Flags().StringSliceVar(&without, "without", nil, "what to leave out, to run it yourself: karpenter, ccm")
	return cmd
}

func up(ctx context.Context, out io.Writer, options cluster.Options) error {
	fmt.Fprintln(out, "Starting...")
	began := time.Now()
	c, err := cluster.Start(ctx, options)
	if err != nil {
		return err
	}
	defer c.Stop()

	lines, err := exportLines(c.Env())
	if err != nil {
		return err
	}
	envFile := filepath.Join(c.Dir, cluster.EnvFile)
	if err := renameio.WriteFile(envFile, []byte(lines), 0o600); err != nil {
		return err
	}
	defer os.Remove(envFile)
	fmt.Fprintf(out, "Ready after %.0f s. In another shell:\n\n  . %s\n\nLogs are in %s. Ctrl-C stops everything.\n",
		time.Since(began).Seconds(), envFile, c.Dir)
	return supervise(ctx, out, c)
}

// supervise restarts the provider and the CCM, as their Deployments would. The loss of anything else is final.
func supervise(ctx context.Context, out io.Writer, c *cluster.Cluster) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case process := <-c.Crashes():
			if process != c.Provider && process != c.CCM {
				return process.Err()
			}
			fmt.Fprintf(out, "%v\nStarting it again.\n", process.Err())
			time.Sleep(restartDelay)
			if err := process.Restart(); err != nil {
				return err
			}
		}
	}
}
