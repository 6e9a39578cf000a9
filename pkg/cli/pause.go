package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

func pauseCommand(a *app) *cobra.Command {
	var (
		length time.Duration
		reason string
		dryRun bool
	)
	command := &cobra.Command{
		Use:   "pause --for DURATION",
		Short: "Stop the automatic deletion of nodes during planned work",
		Long: `Stop the automatic deletion of nodes during planned work, such as a rack update.

No node that has joined is healed, repaired, consolidated, drifted or expired away, and its disks stay.
Launches, failover and your own deletions go on. The pause ends by itself. It needs no Oxide login.`,
		Example: `  kubectl oxide pause --for 14h --reason "rack update"

  # To declare it from git
  kubectl oxide pause --for 14h --dry-run > pause.yaml`,
		PreRunE: func(command *cobra.Command, args []string) error {
			if length < time.Second {
				return errors.New("pass --for with how long the work may take, such as --for 14h")
			}
			return refuseNamespace(command, args)
		},
		RunE: action(func(ctx context.Context) error {
			// The end is stored in whole seconds, and must not come early.
			wanted := pause.Pause{Until: a.clock.Now().Add(length).Add(time.Second - 1).Truncate(time.Second), Reason: reason}
			if dryRun {
				return a.format.Encode(a.Out, wanted.ConfigMap())
			}
			kube, err := a.kube()
			if err != nil {
				return err
			}
			result, err := pausing.Begin(ctx, kube, a.clock, wanted)
			return reportPause(a, result, err)
		}),
	}
	flags := command.Flags()
	flags.DurationVar(&length, "for", 0, "How long from now, such as 14h or 90m")
	flags.StringVar(&reason, "reason", "", "A note for whoever finds the pause")
	flags.BoolVar(&dryRun, "dry-run", false, "Only print the manifest; needs no cluster")
	return command
}

func resumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "resume",
		Short:   "End a pause early",
		Example: "  kubectl oxide resume",
		PreRunE: refuseNamespace,
		RunE: action(func(ctx context.Context) error {
			kube, err := a.kube()
			if err != nil {
				return err
			}
			result, err := pausing.End(ctx, kube, a.clock.Now())
			return reportPause(a, result, err)
		}),
	}
}

func reportPause(a *app, result pausing.Result, err error) error {
	if err != nil {
		return err
	}
	err = a.format.Write(a.Out, result)
	for _, warning := range result.Warnings {
		a.warn(warning)
	}
	return err
}

func refuseNamespace(command *cobra.Command, _ []string) error {
	if command.Flags().Changed("namespace") {
		return errors.New(command.Name() + " covers the whole cluster, so it takes no --namespace")
	}
	return nil
}
