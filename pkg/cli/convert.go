package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/convert"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/scaffold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

type convertOptions struct {
	files   []string
	choices scaffold.Choices
	offline bool
}

func convertCommand(a *app) *cobra.Command {
	var o convertOptions
	command := &cobra.Command{
		Use:   "convert -f FILE",
		Short: "Print manifests that were written for AWS as they should be for Oxide",
		Long: `Print manifests that were written for AWS as they should be for Oxide.

It converts NodePools, EC2NodeClasses, load balancers' annotations and workloads' selectors, and
passes everything else on. What has no equivalent becomes a comment that says so. An EC2NodeClass
cannot name an image, a subnet or a distribution here, so they are found as init finds them, from
the project and the new cluster. It changes nothing.`,
		Example: `  kubectl oxide convert -f nodepools.yaml -f ingress.yaml > oxide.yaml
  kubectl --context eks get nodepools,ec2nodeclasses -o yaml | kubectl oxide convert -f -`,
		RunE: action(func(ctx context.Context) error { return printConverted(ctx, a, o) }),
	}
	readChoices := addChoiceFlags(command, &o.choices)
	command.PreRunE = func(*cobra.Command, []string) error {
		if a.format == output.JSON {
			return errors.New("convert writes only YAML, since JSON has no comments")
		}
		return readChoices()
	}
	command.Flags().StringArrayVarP(&o.files, "filename", "f", []string{"-"}, "File to convert, or - for standard input; may be repeated")
	command.Flags().BoolVar(&o.offline, "offline", false, "Read neither the rack nor the cluster: take --image, --subnet and --family on trust")
	return command
}

func printConverted(ctx context.Context, a *app, o convertOptions) error {
	input, err := readInput(ctx, o.files, a.In)
	if err != nil {
		return err
	}
	var target convert.Target
	switch {
	case !input.NeedsTarget():
	case o.offline:
		target = assumedTarget(a, o.choices)
	default:
		if target, err = foundTarget(ctx, a, o.choices); err != nil {
			return fmt.Errorf("%w\nA NodeClass needs an image, a subnet and a family. To convert without the rack and the new cluster, pass --offline", err)
		}
	}
	result, err := input.Convert(target)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(a.Out, result.Text); err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		a.warn(warning)
	}
	fmt.Fprintf(a.ErrOut, "Changed %d of %s.\n", result.Changed, output.Count(result.Objects, "object"))
	return nil
}

// readInput gives way to an interrupt, as the command that feeds it may hang.
func readInput(ctx context.Context, paths []string, stdin io.Reader) (*convert.Input, error) {
	input, done := convert.NewInput(), make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < len(paths) && err == nil; i++ {
			err = readInto(input, paths[i], stdin)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return input, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func readInto(input *convert.Input, path string, stdin io.Reader) error {
	if path == "-" {
		if file, ok := stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return errors.New("name a file with -f, or pipe manifests in")
		}
		return input.Read("standard input", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return input.Read(path, file)
}

func foundTarget(ctx context.Context, a *app, choices scaffold.Choices) (convert.Target, error) {
	facts, err := readFacts(ctx, a)
	if err != nil {
		return convert.Target{}, err
	}
	m, err := scaffold.Build(facts, choices)
	if err != nil {
		return convert.Target{}, err
	}
	for _, warning := range m.Warnings {
		a.warn(warning)
	}
	why := func(subject string) string {
		return m.Notes[slices.IndexFunc(m.Notes, func(note string) bool { return strings.HasPrefix(note, subject) })]
	}
	image := facts.Images[slices.IndexFunc(facts.Images, func(i oxide.Image) bool { return i.ID == m.NodeClass.Spec.ImageSelectorTerms[0].ID })]
	return convert.Target{
		NodeClass: m.NodeClass.Spec, ImageGiB: (image.Size + oxide.GiB - 1) / oxide.GiB,
		WhyImage: why("Image"), WhySubnet: why("Subnet"), WhyFamily: why("Family"),
		StartupTaints: m.NodePool.Spec.Template.Spec.StartupTaints, NodeAnnotations: m.NodePool.Spec.Template.Annotations,
	}, nil
}

// assumedTarget goes by the flags alone. With no --image it names one that no rack has, rather than boot any.
func assumedTarget(a *app, choices scaffold.Choices) convert.Target {
	why := func(flag, value, assumed string) string {
		if value != "" {
			return "From " + flag + "."
		}
		a.warn(fmt.Sprintf("With no %s, every NodeClass has %s. Pass the flag, or edit them.", flag, assumed))
		return "A guess, as there was no " + flag + "."
	}
	image := v1alpha1.ImageSelectorTerm{Name: cmp.Or(choices.Image, "your-image")}
	if oxide.IsID(choices.Image) {
		image = v1alpha1.ImageSelectorTerm{ID: strings.ToLower(choices.Image)}
	}
	subnet := v1alpha1.SubnetSelectorTerm{VPC: "default", Name: cmp.Or(choices.Subnet, "default")}
	if vpc, name, found := strings.Cut(choices.Subnet, "/"); found {
		subnet = v1alpha1.SubnetSelectorTerm{VPC: vpc, Name: name}
	}
	bootstrap := v1alpha1.Bootstrap{Family: cmp.Or(choices.Family, v1alpha1.FamilyKubeadm)}
	if bootstrap.Family == v1alpha1.FamilyTalos {
		bootstrap.TalosConfigSecretRef = &v1alpha1.SecretKeyRef{Name: "talos-worker", Key: "worker.yaml"}
		a.warn("Talos needs your worker machine config in the Secret that talosConfigSecretRef names, in the provider's namespace.")
	}
	return convert.Target{
		NodeClass: v1alpha1.OxideNodeClassSpec{
			ImageSelectorTerms: []v1alpha1.ImageSelectorTerm{image}, SubnetSelectorTerms: []v1alpha1.SubnetSelectorTerm{subnet},
			BootDisk: v1alpha1.BootDisk{Size: resource.MustParse("40Gi")}, Bootstrap: bootstrap,
		},
		WhyImage:  why("--image", choices.Image, "the image "+image.Name),
		WhySubnet: why("--subnet", choices.Subnet, "the subnet default/default"),
		WhyFamily: why("--family", string(choices.Family), "the family Kubeadm"),
	}
}
