package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The charts' names, which are also their containers'. NameLabel holds them too, unless the value `name` replaces it.
const (
	ProviderName = "karpenter-provider-oxide"
	CCMName      = "oxide-cloud-controller-manager"
	NameLabel    = "app.kubernetes.io/name"
)

// The keys of the Secret that both charts read.
const (
	HostKey    = "oxide-host"
	TokenKey   = "oxide-token"
	ProjectKey = "oxide-project"
)

// Controller is the Deployment of the provider or the CCM, and the settings that it gives its pods.
// A setting is empty if it is not set, or is kept where the user may not look.
type Controller struct {
	Deployment                             *appsv1.Deployment
	Host, Project, ClusterID, Region, Zone string
	Token                                  oxide.Token
	// Secret is the name of the Secret with the credentials.
	Secret        string
	SecretMissing bool
}

// Selector selects the controller's pods.
func (c *Controller) Selector() labels.Set {
	return labels.Set{NameLabel: c.Deployment.Labels[NameLabel]}
}

// SecretCommand is the command line that writes the Secret which the controller reads.
func (c *Controller) SecretCommand() string {
	return fmt.Sprintf("kubectl oxide values -n %s --secret-name %s --values-file= | kubectl apply -f -", c.Deployment.Namespace, c.Secret)
}

// Installation is what the charts put in a cluster. A controller that is not installed is nil.
type Installation struct {
	Provider, CCM *Controller
	// DefaultID is the ID that a controller uses unless it is given one.
	DefaultID string
}

// Controllers returns those that are installed.
func (i Installation) Controllers() []*Controller {
	return slices.DeleteFunc([]*Controller{i.Provider, i.CCM}, func(c *Controller) bool { return c == nil })
}

// ClusterID is the ID in the marks of this cluster's resources. The plugin's own environment
// counts only where the controllers run outside the cluster, as there is then nothing else to go by.
func (i Installation) ClusterID() string {
	if controllers := i.Controllers(); len(controllers) > 0 {
		return controllers[0].ClusterID
	}
	return cmp.Or(strings.TrimSpace(os.Getenv(ownership.ClusterIDVariable)), i.DefaultID)
}

// Project is the project that the controllers work in, if that is known.
func (i Installation) Project() string {
	for _, controller := range i.Controllers() {
		if controller.Project != "" {
			return controller.Project
		}
	}
	return ""
}

// FirewallMode is the most that the CCM writes to the firewall.
func (i Installation) FirewallMode() servicespec.FirewallMode {
	mode := servicespec.FirewallNone
	if i.CCM != nil {
		_ = mode.Set(containerFlag(i.CCM.Deployment.Spec.Template, "firewall-mode")) // No flag means None, and the CCM does not start with a wrong one.
	}
	return mode
}

// ProviderLease is where the provider's leader renews its Lease.
func (i Installation) ProviderLease() client.ObjectKey {
	key := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "karpenter-leader-election"}
	if i.Provider != nil {
		key.Namespace = i.Provider.Deployment.Namespace
		key.Name = cmp.Or(containerFlag(i.Provider.Deployment.Spec.Template, "leader-election-name"), key.Name)
	}
	return key
}

// KeepsNominations reports whether the provider is there, and has not been told to open new nodes to every pod.
func (i Installation) KeepsNominations() bool {
	if i.Provider == nil {
		return false
	}
	timeout, err := time.ParseDuration(containerFlag(i.Provider.Deployment.Spec.Template, "nomination-timeout"))
	return err != nil || timeout > 0
}

// ReadInstallation finds the controllers.
func ReadInstallation(ctx context.Context, kube client.Reader) (Installation, error) {
	var system corev1.Namespace
	if err := kube.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return Installation{}, fmt.Errorf("reading the cluster: %w", err)
	}
	var deployments appsv1.DeploymentList
	if err := kube.List(ctx, &deployments, client.HasLabels{NameLabel}); err != nil {
		return Installation{}, fmt.Errorf("looking for the controllers' Deployments: %w", err)
	}
	installed := Installation{DefaultID: string(system.UID)}
	var err error
	if installed.Provider, err = readController(ctx, kube, deployments.Items, ProviderName, installed.DefaultID); err != nil {
		return Installation{}, err
	}
	installed.CCM, err = readController(ctx, kube, deployments.Items, CCMName, installed.DefaultID)
	return installed, err
}

func readController(ctx context.Context, kube client.Reader, all []appsv1.Deployment, name, defaultID string) (*Controller, error) {
	named := slices.DeleteFunc(slices.Clone(all), func(d appsv1.Deployment) bool { return d.Spec.Template.Spec.Containers[0].Name != name })
	if len(named) == 0 {
		return nil, nil
	}
	// A release that was scaled to zero for a move must not hide the one that runs.
	running := slices.MaxFunc(named, func(a, b appsv1.Deployment) int { return cmp.Compare(a.Status.Replicas, b.Status.Replicas) })
	c := &Controller{Deployment: &running}
	settings := map[string]*string{
		"OXIDE_HOST": &c.Host, "OXIDE_PROJECT": &c.Project, "OXIDE_REGION": &c.Region, "OXIDE_ZONE": &c.Zone,
		ownership.ClusterIDVariable: &c.ClusterID,
	}
	for _, variable := range running.Spec.Template.Spec.Containers[0].Env {
		if setting, known := settings[variable.Name]; known {
			value, err := c.resolve(ctx, kube, variable)
			// Guessing at the ID could aim a teardown at another cluster.
			if err != nil && (setting == &c.ClusterID || (!apierrors.IsForbidden(err) && !apierrors.IsNotFound(err))) {
				return nil, fmt.Errorf("reading %s of %s: %w", variable.Name, name, err)
			}
			*setting = strings.TrimSpace(value)
		}
	}
	c.ClusterID = cmp.Or(c.ClusterID, defaultID)
	return c, nil
}

func (c *Controller) resolve(ctx context.Context, kube client.Reader, variable corev1.EnvVar) (string, error) {
	key := client.ObjectKey{Namespace: c.Deployment.Namespace}
	switch from := variable.ValueFrom; {
	case from != nil && from.ConfigMapKeyRef != nil:
		var configMap corev1.ConfigMap
		key.Name = from.ConfigMapKeyRef.Name
		err := kube.Get(ctx, key, &configMap)
		return configMap.Data[from.ConfigMapKeyRef.Key], err
	case from != nil && from.SecretKeyRef != nil:
		var secret corev1.Secret
		key.Name = from.SecretKeyRef.Name
		err := kube.Get(ctx, key, &secret)
		if variable.Name == "OXIDE_HOST" {
			c.Secret, c.SecretMissing, c.Token = key.Name, apierrors.IsNotFound(err), oxide.Token(secret.Data[TokenKey])
		}
		return string(secret.Data[from.SecretKeyRef.Key]), err
	}
	return variable.Value, nil
}

func containerFlag(pod corev1.PodTemplateSpec, name string) string {
	return flagValue(slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args), name)
}

// flagValue finds the last --name=value or --name value.
func flagValue(args []string, name string) string {
	values := flagValues(args, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

func flagValues(args []string, name string) []string {
	var values []string
	for i, arg := range args {
		if value, found := strings.CutPrefix(arg, "--"+name+"="); found {
			values = append(values, value)
		} else if arg == "--"+name && i+1 < len(args) {
			values = append(values, args[i+1])
		}
	}
	return values
}

// Mismatch says how a controller's rack or project differs from a client's, or returns "".
func (c *Controller) Mismatch(rack *oxide.Client, identity oxide.Identity) string {
	if c.Host != "" && !rack.IsHost(c.Host) {
		return fmt.Sprintf("%s uses the rack %s, not %s", c.Deployment.Name, c.Host, rack.Host())
	}
	if c.Project != "" && c.Project != identity.Project.Name && c.Project != identity.Project.ID {
		return fmt.Sprintf("%s uses project %s, not %s", c.Deployment.Name, c.Project, identity.Project.Name)
	}
	return ""
}
