package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/check"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/values"
)

type valuesOptions struct {
	*app
	values.Values
	valuesFile, secretFile string
	overwrite              bool
}

func valuesCommand(a *app) *cobra.Command {
	o := &valuesOptions{app: a}
	command := &cobra.Command{
		Use:   "values",
		Short: "Turn your Oxide login into the Secret and the Helm values",
		Long: `Turn your Oxide login into the Secret and the Helm values that both charts take.

The Secret goes to standard output and alone holds the token. It is for kube-system, unless
--namespace says otherwise. The values go to a file. Nothing in the cluster is changed.`,
		Example: `  # Install, and later rotate the token
  kubectl oxide values --project k8s | kubectl apply -f -

  # Keep the Secret in a file, to encrypt it for Git
  kubectl oxide values --profile prod --project k8s --secret-file secret.yaml`,
		PreRunE: func(*cobra.Command, []string) error {
			return o.validate(*a.kubeFlags.Namespace, output.IsTerminal(a.Out))
		},
		RunE: action(o.run),
	}
	flags := command.Flags()
	flags.StringVar(&o.valuesFile, "values-file", "oxide-values.yaml", `Where to write the Helm values; "" for nowhere`)
	flags.BoolVar(&o.overwrite, "overwrite", false, "Replace a values file that holds other settings")
	flags.StringVar(&o.secretFile, "secret-file", "", "Write the Secret to this file, readable by you alone, in place of standard output")
	flags.StringVar(&o.Oxide.SecretName, "secret-name", "oxide-credentials", "Name of the Secret")
	flags.StringVar(&o.Registry, "registry", "", "Registry that holds the image")
	flags.StringVar(&o.Oxide.ClusterID, "cluster-id", "", "Cluster ID for both controllers (default: they use the UID of kube-system)")
	flags.StringVar(&o.Oxide.Region, "region", "", "Region label of the nodes (default $OXIDE_REGION, or the silo's name)")
	flags.StringVar(&o.Oxide.Zone, "zone", "", "Zone label of the nodes (default $OXIDE_ZONE, or the silo's name)")
	flags.Var(&o.APIServer, "api-server", "Where the CCM reaches the API server (default: its cluster IP, or a direct address if there is no kube-proxy)")
	flags.Var(&o.PrivateAddress, "private-address", "Where the CCM lists a holder's private IP: Status or Companion (default: Companion for a new installation, or else as it is)")
	return command
}

func (o *valuesOptions) validate(namespace string, toTerminal bool) error {
	switch {
	case toTerminal && o.secretFile == "":
		return errors.New("the Secret holds your token, so it is not shown: add `| kubectl apply -f -`, or pass --secret-file")
	case o.secretFile != "" && filepath.Clean(o.secretFile) == filepath.Clean(o.valuesFile):
		return errors.New("--secret-file and --values-file must differ")
	}
	return errors.Join(
		invalid("--secret-name", o.Oxide.SecretName, validation.IsDNS1123Subdomain),
		invalid("--namespace", cmp.Or(namespace, metav1.NamespaceSystem), validation.IsDNS1123Label),
		invalid("--cluster-id", o.Oxide.ClusterID, validation.IsValidLabelValue),
		invalid("--region", o.Oxide.Region, validation.IsValidLabelValue),
		invalid("--zone", o.Oxide.Zone, validation.IsValidLabelValue))
}

func invalid(flag, value string, problemsOf func(string) []string) error {
	if problems := problemsOf(value); len(problems) > 0 {
		return fmt.Errorf("%s %q is not valid: %s", flag, value, strings.Join(problems, "; "))
	}
	return nil
}

func (o *valuesOptions) run(ctx context.Context) error {
	s, err := o.connectRack(ctx)
	if err != nil {
		return err
	}
	token, err := s.rack.Token()
	if err != nil {
		return err
	}
	for _, finding := range check.Token(ctx, s.rack, s.user.Source, false, o.clock.Now()) {
		switch finding.Level {
		case check.Failure:
			return fmt.Errorf("%s. %s", finding.Message, finding.Fix)
		case check.Warning:
			o.warn(finding.Message + ". " + finding.Fix)
		}
	}
	secret := values.Secret(cmp.Or(*o.kubeFlags.Namespace, metav1.NamespaceSystem), o.Oxide.SecretName, s.rack.Host(), s.identity.Project.Name, token)
	// What goes to a file may be meant for any cluster.
	if o.secretFile == "" {
		if err := o.compareWithInstalled(ctx, s, secret); err != nil {
			return err
		}
		o.findAPIServer(ctx)
	}
	if err := o.saveValues(ctx, s); err != nil {
		return err
	}
	fmt.Fprintf(o.ErrOut, "Secret %s/%s: project %s at %s, with the token from %s.\n", secret.Namespace, secret.Name, s.identity.Project.Name, s.rack.Host(), s.user.Source)
	if o.secretFile == "" {
		return o.format.Encode(o.Out, secret)
	}
	return values.SaveSecret(o.secretFile, o.format, secret)
}

// compareWithInstalled guards a rotation. It refuses to aim a controller at another project, where all its
// instances would seem to be gone, and warns of one that the Secret will not reach.
func (o *valuesOptions) compareWithInstalled(ctx context.Context, s session, secret *corev1.Secret) error {
	for _, c := range o.installationIfReachable(ctx).Controllers() {
		reads := c.Deployment.Namespace == secret.Namespace && c.Secret == secret.Name
		switch difference := c.Mismatch(s.rack, s.identity); {
		case reads && difference != "":
			return fmt.Errorf("the cluster's %s: check --context, --profile and --project. If the change is meant, pass --secret-file and apply that file", difference)
		case !reads && c.Secret != "":
			o.warn(fmt.Sprintf("%s reads another Secret, and keeps its token until you run `%s`", c.Deployment.Name, c.SecretCommand()))
		}
	}
	return nil
}

// findAPIServer spares a first install in a cluster with no kube-proxy from a CCM that cannot reach the API server.
// It leaves alone a values file that exists, which a later run would otherwise find to disagree.
func (o *valuesOptions) findAPIServer(ctx context.Context) {
	kube, err := o.dialKube(optionalKubeTimeout)
	if err != nil || o.valuesFile == "" || o.APIServer.Host != "" {
		return
	}
	if _, err := os.Stat(o.valuesFile); err == nil && !o.overwrite {
		return
	}
	c, err := cluster.Read(ctx, kube)
	if err != nil || c.Proxy().Name == cluster.KubeProxy {
		return
	}
	if o.APIServer.Set(c.DirectAPIServer()) != nil {
		o.warn("the cluster has no kube-proxy. Unless something else serves cluster IPs before the CCM runs, pass --api-server")
		return
	}
	fmt.Fprintf(o.ErrOut, "The cluster has no kube-proxy, so the CCM will reach the API server at %s. --api-server changes that.\n", &o.APIServer)
}

func (o *valuesOptions) choosePrivateAddress(ctx context.Context, s session) error {
	if o.PrivateAddress != "" {
		return nil
	}
	target := values.Target{Path: o.valuesFile, Overwrite: o.overwrite, Rack: s.rack, AnyCluster: o.secretFile != ""}
	if kube, err := o.dialKube(optionalKubeTimeout); err == nil {
		target.Kube = kube
	}
	mode, isNew, err := target.PrivateAddress(ctx)
	switch _, statErr := os.Stat(o.valuesFile); {
	case err != nil:
		return fmt.Errorf("looking for an earlier installation: %w; --private-address spares that", err)
	case isNew:
		fmt.Fprintln(o.ErrOut, "This is a new installation, so Services will show their external address alone (privateAddress: Companion).")
	case mode == "" && statErr != nil:
		fmt.Fprintln(o.ErrOut, "There are signs of an earlier installation, so Services keep showing their holder's private IP. --private-address=Companion changes that.")
	}
	o.PrivateAddress = mode
	return nil
}

func (o *valuesOptions) saveValues(ctx context.Context, s session) (err error) {
	if o.valuesFile == "" {
		return nil
	}
	o.Oxide.Region, o.Oxide.Zone = cmp.Or(o.Oxide.Region, s.user.Region), cmp.Or(o.Oxide.Zone, s.user.Zone)
	if o.Oxide.CABundle, err = values.CABundle(s.user.CAFile); err != nil {
		return err
	}
	if err := o.choosePrivateAddress(ctx, s); err != nil {
		return err
	}
	written, err := o.Save(o.valuesFile, o.overwrite)
	switch {
	case err != nil:
		return err
	case written:
		fmt.Fprintf(o.ErrOut, "Wrote %s: pass it to both charts with `helm install -f`.\n", o.valuesFile)
	default:
		fmt.Fprintf(o.ErrOut, "%s is up to date.\n", o.valuesFile)
	}
	return nil
}
