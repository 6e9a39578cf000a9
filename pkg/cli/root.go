package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-oxide",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl oxide"},
		Version:     a.version,
		Long: `Set up, inspect and tear down Karpenter and the cloud controller manager on an Oxide rack.

Oxide credentials come from the flags, the OXIDE_ variables, or the Oxide CLI's login, in that order.

` + exitCodeHelp,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.AddGroup(&cobra.Group{ID: "cluster", Title: "Commands:"})
	for _, command := range []*cobra.Command{
		checkCommand(a), valuesCommand(a), crdsCommand(a), initCommand(a), convertCommand(a), statusCommand(a), explainCommand(a),
		snapshotCommand(a), adoptCommand(a), pauseCommand(a), resumeCommand(a), captureCommand(a), handOverCommand(a), teardownCommand(a),
	} {
		command.GroupID = "cluster"
		if command.Args == nil {
			command.Args, command.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
		}
		root.AddCommand(command)
	}
	a.addOxideFlags(root)
	a.addKubeFlags(root)
	return root
}

func (a *app) addOxideFlags(root *cobra.Command) {
	a.loginFlags.AddTo(root.PersistentFlags())
	root.PersistentFlags().VarP(&a.format, "output", "o", "Write the result for a script to read")
	root.MarkFlagsMutuallyExclusive("profile", "host")
	root.MarkFlagsMutuallyExclusive("profile", "token-file")
	complete(root, "output", func() []string { return []string{string(output.JSON), string(output.YAML)} })
	complete(root, "profile", func() []string {
		dir, _ := a.loginFlags.Dir()
		names, _ := oxide.ProfileNames(dir) // With no login there is nothing to offer.
		return names
	})
}

// addKubeFlags lists the many kubeconfig flags under "options", as kubectl does, and not in each command's help.
func (a *app) addKubeFlags(root *cobra.Command) {
	flags := pflag.NewFlagSet("kubeconfig", pflag.ContinueOnError)
	a.kubeFlags.AddFlags(flags)
	usages := flags.FlagUsages()
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains([]string{"kubeconfig", "context"}, flag.Name) })
	root.PersistentFlags().AddFlagSet(flags)
	root.SetUsageTemplate(strings.TrimRight(root.UsageTemplate(), "\n") + "\n\nUse \"kubectl oxide options\" for the other kubeconfig flags.\n")
	root.AddCommand(&cobra.Command{
		Use: "options", Short: "List the kubeconfig flags that every command takes", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Fprint(a.Out, usages) },
	})
	complete(root, "context", func() []string {
		config, _ := a.kubeFlags.ToRawKubeConfigLoader().RawConfig() // With no kubeconfig there is nothing to offer.
		return slices.Sorted(maps.Keys(config.Contexts))
	})
}

func complete(command *cobra.Command, flag string, choices func() []string) {
	// This fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc(flag, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return choices(), cobra.ShellCompDirectiveNoFileComp
	})
}
