// Package cluster runs a real Kubernetes control plane on this machine, with a simulated rack, its guests,
// and the real provider and CCM. Any number can run side by side.
package cluster

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// EnvFile is the name in [Cluster.Dir] under which `oxide-sim up` writes [Cluster.Env].
const EnvFile = "env"

// Cluster is a running cluster. Fields of the parts that were left out are zero.
type Cluster struct {
	// Dir holds a NAME.log for each program.
	Dir string
	// Kubeconfig is the path of an administrator's kubeconfig. Config, Client and Clientset use the same identity.
	Kubeconfig string
	Config     *rest.Config
	// Client knows Kubernetes', Karpenter's and the provider's types, and has no cache.
	Client    client.WithWatch
	Clientset kubernetes.Interface

	Rack    *rack.Rack
	RackURL string
	// TokenFile is where the provider and the CCM read the rack's token.
	TokenFile string
	// Real is nil unless the guests are real.
	Real Real

	APIServer, ControllerManager, Scheduler *Process
	Provider, CCM                           *Process

	options Options
	work    *workspace

	rolesOnce sync.Once
	rolesErr  error
}

// Start returns once everything is ready. The context bounds only the start; call [Cluster.Stop] afterwards.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{options: options.withDefaults(), work: &workspace{binDir: options.BinDir, crashes: make(chan *Process, 16)}}
	for _, step := range []func(context.Context) error{
		c.openWorkspace, simulation{c}.startRack, controlPlane{c}.startAPIServer, installer{c}.install, c.startClients,
	} {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, err
		}
	}
	return c, nil
}

// Stop ends all that the cluster started, and waits for it. It may be called more than once.
func (c *Cluster) Stop() { c.work.stop() }

// Crashes receives each process that ends without having been told to.
func (c *Cluster) Crashes() <-chan *Process { return c.work.crashes }

// Run starts a program that lasts until [Cluster.Stop].
func (c *Cluster) Run(command Command) (*Process, error) { return c.work.run(command) }

// Program returns the path of a program such as kubectl, looked for as [Options.BinDir] describes.
func (c *Cluster) Program(name string) (string, error) { return c.work.program(name) }

// KubeconfigFor writes a kubeconfig for a ServiceAccount that exists, and returns its path.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, serviceAccount string) (string, error) {
	request, err := c.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(credentialLifetime.Seconds()))},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("getting a token for the ServiceAccount %s/%s: %w", namespace, serviceAccount, err)
	}
	path := c.work.statePath(namespace + "_" + serviceAccount + ".kubeconfig")
	return path, writeKubeconfig(c.Config, path, namespace, request.Status.Token)
}

// Env returns the NAME=value pairs that point kubectl and Oxide's tools at the cluster and its rack.
func (c *Cluster) Env() []string {
	env := []string{"KUBECONFIG=" + c.Kubeconfig}
	if c.Rack != nil {
		env = append(env, "OXIDE_HOST="+c.RackURL, "OXIDE_TOKEN="+c.Rack.Token(), "OXIDE_PROJECT="+c.Rack.Project())
	}
	return env
}

func (c *Cluster) openWorkspace(context.Context) error {
	err := c.work.open(c.options.Dir)
	c.Dir = c.work.dir
	return err
}

// startClients starts, side by side, all that needs only the API server.
func (c *Cluster) startClients(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return controlPlane{c}.startControllerManager(ctx) })
	group.Go(controlPlane{c}.startScheduler)
	if c.options.has(Guests) {
		group.Go(func() error { return simulation{c}.startGuests(ctx) })
	}
	if c.options.has(Provider) {
		group.Go(func() error { return c.StartProvider(ctx, c.options.Provider) })
	}
	if c.options.has(CCM) {
		group.Go(func() error { return c.StartCCM(ctx, c.options.CCM) })
	}
	return group.Wait()
}
