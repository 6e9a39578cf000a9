package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/scaffold"
)

var families = []string{string(v1alpha1.FamilyKubeadm), string(v1alpha1.FamilyRKE2), string(v1alpha1.FamilyK3s), string(v1alpha1.FamilyTalos)}

func initCommand(a *app) *cobra.Command {
	var choices scaffold.Choices
	command := &cobra.Command{
		Use:   "init",
		Short: "Print an OxideNodeClass and a NodePool that fit this project and cluster",
		Long: `Print an OxideNodeClass and a NodePool that fit this project and cluster.

It finds the distribution, an image, the nodes' subnet and the CNI's startup taints, and says
in comments how. Where it cannot tell, it names the flag to pass. It changes nothing.`,
		Example: `  kubectl oxide init | kubectl apply -f -
  kubectl oxide init --name batch --image 'ubuntu-k8s-1-34*' > batch.yaml`,
		RunE: action(func(ctx context.Context) error { return printScaffold(ctx, a, choices) }),
	}
	command.Flags().StringVar(&choices.Name, "name", "default", "Name of both objects")
	command.Flags().BoolVar(&choices.Volumes, "volumes", false, "Opt the NodePool in to persistent volumes, and call both objects volumes by default")
	readChoices := addChoiceFlags(command, &choices)
	command.PreRunE = func(*cobra.Command, []string) error {
		// Most clusters have a default pair by then, whose nodes this must not replace.
		if choices.Volumes && !command.Flags().Changed("name") {
			choices.Name = "volumes"
		}
		return cmp.Or(readChoices(), invalid("--name", choices.Name, validation.IsDNS1123Label))
	}
	return command
}

// addChoiceFlags returns a function to call once the flags are parsed.
func addChoiceFlags(command *cobra.Command, choices *scaffold.Choices) func() error {
	flags := command.Flags()
	family := flags.String("family", "", "Distribution in the image: "+strings.Join(families, ", "))
	flags.StringVar(&choices.Image, "image", "", "Image by name, glob or ID; the newest match is pinned")
	flags.StringVar(&choices.Subnet, "subnet", "", "Subnet, as NAME or VPC/NAME")
	complete(command, "family", func() []string { return families })
	return func() error {
		if i := slices.IndexFunc(families, func(f string) bool { return strings.EqualFold(f, *family) }); i >= 0 {
			choices.Family = v1alpha1.BootstrapFamily(families[i])
		} else if *family != "" {
			return fmt.Errorf("--family %q is not one of %s", *family, strings.Join(families, ", "))
		}
		return nil
	}
}

func readFacts(ctx context.Context, a *app) (scaffold.Facts, error) {
	facts := scaffold.Facts{ProviderNamespace: metav1.NamespaceSystem}
	s, err := a.connect(ctx)
	if err != nil {
		return facts, err
	}
	if provider := s.installed.Provider; provider != nil {
		facts.ProviderNamespace = provider.Deployment.Namespace
	}
	if facts.Cluster, err = cluster.Read(ctx, s.kube); err != nil {
		return facts, err
	}
	facts.Snapshot, err = project.Read(ctx, s.rack)
	return facts, err
}

func printScaffold(ctx context.Context, a *app, choices scaffold.Choices) error {
	facts, err := readFacts(ctx, a)
	if err != nil {
		return err
	}
	manifests, err := scaffold.Build(facts, choices)
	if err != nil {
		return err
	}
	for _, warning := range manifests.Warnings {
		a.warn(warning)
	}
	return manifests.Write(a.Out, a.format)
}
