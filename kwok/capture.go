package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/capture"
)

func newCaptureCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "capture [DIR]",
		Short: "Write a live cluster and its rack as a scenario",
		Long: `Capture writes scenario.yaml, rack.yaml and manifests.yaml to DIR, which is "capture" unless you name it.

It only reads, with the logins that kubectl oxide uses. The files hold no Secret, and no variables,
commands, user data or annotations beyond those that Karpenter and the CCM act on.`,
		Example: "  oxide-sim capture prod && oxide-sim run prod/scenario.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return captureTo(command, append(args, "capture")[0])
		},
	}
	// The plugin has every one of these.
	flags := command.Flags()
	flags.String("kubeconfig", "", "the kubeconfig `file` (default: as kubectl)")
	flags.String("context", "", "the kubeconfig's context")
	flags.String("project", "", "Oxide project (default: $OXIDE_PROJECT, or the one that the controllers use)")
	flags.String("profile", "", "login of the Oxide CLI (default: $OXIDE_PROFILE, or the CLI's default)")
	flags.String("config-dir", "", "`directory` with the Oxide CLI's credentials.toml")
	flags.String("host", "", "URL of the silo, in place of a profile (default: $OXIDE_HOST)")
	flags.String("token-file", "", "`file` with an Oxide token, in place of a profile (default: $OXIDE_TOKEN_FILE, or $OXIDE_TOKEN)")
	flags.String("ca-file", "", "`file` with the rack's private CA (default: $OXIDE_CA_FILE)")
	return command
}

func captureTo(command *cobra.Command, dir string) error {
	if err := capture.CheckDir(dir); err != nil {
		return err
	}
	// The plugin goes first, as it refuses a cluster and a project that do not belong together.
	rack, err := captureRack(command)
	if err != nil {
		return err
	}
	kube, err := dialCluster(command.Flag("kubeconfig").Value.String(), command.Flag("context").Value.String())
	if err != nil {
		return err
	}
	objects, notes, err := capture.Write(command.Context(), kube, rack, dir)
	if err != nil {
		return err
	}
	for _, note := range notes {
		fmt.Fprintln(command.ErrOrStderr(), "note:", note)
	}
	fmt.Fprintf(command.OutOrStdout(), "Captured the rack and %d objects. Next: oxide-sim run %s\n", objects, filepath.Join(dir, capture.ScenarioFile))
	return nil
}

func captureRack(command *cobra.Command) ([]byte, error) {
	plugin, err := cluster.FindProgram("kubectl-oxide")
	if err != nil {
		return nil, err
	}
	args := []string{"capture"}
	command.Flags().Visit(func(flag *pflag.Flag) { args = append(args, "--"+flag.Name+"="+flag.Value.String()) })
	child := exec.CommandContext(command.Context(), plugin, args...)
	child.Stdin, child.Stderr = command.InOrStdin(), command.ErrOrStderr()
	rack, err := child.Output()
	if err != nil {
		return nil, fmt.Errorf("kubectl oxide capture: %w", err)
	}
	return rack, nil
}

func dialCluster(kubeconfig, context string) (client.Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout, config.QPS, config.Burst, config.WarningHandler = time.Minute, 50, 50, rest.NoWarnings{}
	return client.New(config, client.Options{})
}
