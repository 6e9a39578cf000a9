package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/login"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/undecodable"
)

const (
	kubeTimeout = 30 * time.Second
	// optionalKubeTimeout is for a cluster that a command can do without, and that may be gone.
	optionalKubeTimeout = 5 * time.Second
	kubeQPS             = 100
	defaultRackQPS      = 50
)

// app is what the commands share.
type app struct {
	genericiooptions.IOStreams
	version     string
	clock       clock.Clock
	rackOptions []oxide.Option
	rackQPS     float64
	// dialKube returns a client whose requests time out as given, unless --request-timeout says otherwise.
	dialKube   func(timeout time.Duration) (client.Client, error)
	proxyStats proxies.Stats

	kubeFlags  *genericclioptions.ConfigFlags
	loginFlags login.Flags
	format     output.Format
}

func newApp(version string, streams genericiooptions.IOStreams) *app {
	a := &app{
		IOStreams: streams, version: version, clock: clock.RealClock{}, rackQPS: defaultRackQPS,
		rackOptions: []oxide.Option{oxide.WithUserAgent("kubectl-oxide/" + version)},
		kubeFlags:   genericclioptions.NewConfigFlags(false),
	}
	a.dialKube, a.proxyStats = a.dialKubeconfig, a.fetchProxyStats
	return a
}

func (a *app) dialKubeconfig(timeout time.Duration) (client.Client, error) {
	config, err := a.kubeconfig(timeout)
	if err != nil {
		return nil, err
	}
	config.Wrap(undecodable.Filter)
	return client.New(config, client.Options{})
}

// fetchProxyStats goes through the API server, as pods cannot be reached from where the plugin runs.
func (a *app) fetchProxyStats(ctx context.Context, pod *corev1.Pod) ([]byte, error) {
	config, err := a.kubeconfig(optionalKubeTimeout)
	if err != nil {
		return nil, err
	}
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return core.Pods(pod.Namespace).ProxyGet("http", pod.Name, strconv.Itoa(servicespec.ProxyStatsPort), "/stats;csv", nil).DoRaw(ctx)
}

func (a *app) kubeconfig(timeout time.Duration) (*rest.Config, error) {
	loader := a.kubeFlags.ToRawKubeConfigLoader()
	// The loader would fall back on a server at localhost:8080.
	if raw, err := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *a.kubeFlags.APIServer == "" && !inPod() {
		return nil, errNoKubeconfig
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoKubeconfig
	}
	if err != nil {
		return nil, err
	}
	config.Timeout, config.QPS, config.Burst = cmp.Or(config.Timeout, timeout), kubeQPS, kubeQPS
	config.UserAgent = "kubectl-oxide/" + a.version
	return config, nil
}

func inPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

var errNoKubeconfig = errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")

func (a *app) kube() (client.Client, error) { return a.dialKube(kubeTimeout) }

// login finds the credentials. The project that the controllers use stands in for one that the user did not name.
func (a *app) login(ctx context.Context) (login.Login, error) {
	user, err := a.loginFlags.Resolve()
	user.QPS, user.Burst = a.rackQPS, 2*int(a.rackQPS)
	if err == nil && user.Project == "" {
		user.Project = a.installationIfReachable(ctx).Project()
	}
	return user, err
}

// installationIfReachable returns what is installed in the cluster, or nothing if there is no cluster to ask.
func (a *app) installationIfReachable(ctx context.Context) cluster.Installation {
	kube, err := a.dialKube(optionalKubeTimeout)
	if err != nil {
		return cluster.Installation{}
	}
	installed, _ := cluster.ReadInstallation(ctx, kube)
	return installed
}

// session is a connection to a project and, unless a command does without, to the cluster in it.
type session struct {
	user      login.Login
	rack      *oxide.Client
	identity  oxide.Identity
	kube      client.Client
	installed cluster.Installation
}

func (a *app) connectRack(ctx context.Context) (s session, err error) {
	if s.user, err = a.login(ctx); err != nil {
		return s, err
	}
	s.rack, s.identity, err = s.user.Connect(ctx, a.rackOptions...)
	return s, err
}

// connect refuses a cluster that lives elsewhere, whose resources would all seem to be gone.
func (a *app) connect(ctx context.Context) (session, error) {
	s, err := a.connectRack(ctx)
	if err != nil {
		return s, err
	}
	if s.kube, err = a.kube(); err != nil {
		return s, clusterError{err}
	}
	if s.installed, err = cluster.ReadInstallation(ctx, s.kube); err != nil {
		return s, clusterError{err}
	}
	return s, s.mismatch()
}

func (s session) mismatch() error {
	for _, controller := range s.installed.Controllers() {
		if difference := controller.Mismatch(s.rack, s.identity); difference != "" {
			return fmt.Errorf("the cluster's %s: check --context, --profile and --project", difference)
		}
	}
	return nil
}

// clusterError is a cluster that cannot be read, for the commands that offer a way to do without.
type clusterError struct{ error }

func (e clusterError) Unwrap() error { return e.error }

func orWithoutCluster(err error, hint string) error {
	if _, ok := errors.AsType[clusterError](err); ok {
		return fmt.Errorf("%w\n%s", err, hint)
	}
	return err
}

func (a *app) warn(message string) { fmt.Fprintln(a.ErrOut, "warning:", output.Plain(message)) }

// namespace is that of -n, or else of the kubeconfig's context.
func (a *app) namespace() string {
	if *a.kubeFlags.Namespace != "" {
		return *a.kubeFlags.Namespace
	}
	if namespace, _, err := a.kubeFlags.ToRawKubeConfigLoader().Namespace(); err == nil {
		return namespace
	}
	return corev1.NamespaceDefault
}
