// Command oxide-sim runs the provider and the cloud controller manager against a simulated Oxide rack.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"mvdan.cc/sh/v3/syntax"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

var version = "dev"

func main() {
	// Libraries must not write into the narration. What matters is in the logs of the programs.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          "oxide-sim",
		Short:        "Run Karpenter and the cloud controller manager against a simulated Oxide rack",
		Version:      version,
		SilenceUsage: true,
	}
	root.AddCommand(newDemoCommand(), newUpCommand(), newRackCommand(), newRunCommand(), newCaptureCommand(), &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "oxide-sim version", version) },
	})
	return root
}

// loadRack returns the default rack if no file is named.
func loadRack(ctx context.Context, path string) (rack.Config, error) {
	if path == "" {
		return rack.DefaultConfig(), nil
	}
	return load(ctx, path, rack.LoadConfig)
}

// load gives way to an interrupt, as a file may be a pipe that nobody writes to.
func load[T any](ctx context.Context, path string, read func(string) (T, error)) (none T, _ error) {
	var loaded T
	done := make(chan error, 1)
	go func() {
		var err error
		loaded, err = read(path)
		done <- err
	}()
	select {
	case err := <-done:
		return loaded, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// exportLines turns NAME=value pairs into lines for a shell.
func exportLines(env []string) (string, error) {
	var lines strings.Builder
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		quoted, err := syntax.Quote(value, syntax.LangPOSIX)
		if err != nil {
			return "", fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintf(&lines, "export %s=%s\n", name, quoted)
	}
	return lines.String(), nil
}
