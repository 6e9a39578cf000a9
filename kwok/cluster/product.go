package cluster

import (
	"context"
	"crypto/tls"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	providerName = "karpenter-provider-oxide"
	ccmName      = "oxide-cloud-controller-manager"
	// releasePrefix starts the names in roles.yaml, which leaves the charts' own names free for `helm install`.
	releasePrefix = "oxide-sim-"
)

// nodeClassRefresh is shorter than the default, so that a new image is seen within a simulation's few minutes.
const nodeClassRefresh = "--nodeclass-refresh-interval=5s"

// roles is generated from the charts.
//
//go:embed roles.yaml
var roles string

// probeClient talks only to our own children on loopback. The CCM makes up its certificate as it starts.
var probeClient = &http.Client{
	Timeout:   time.Minute,
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
}

// StartProvider starts the provider in a cluster that began without it, and waits until it is ready.
func (c *Cluster) StartProvider(ctx context.Context, extra Extra) error {
	kubeconfig, err := c.grantRoles(ctx, providerName)
	if err != nil {
		return err
	}
	metricsPort, err := FreePort()
	if err != nil {
		return err
	}
	healthPort, err := FreePort()
	if err != nil {
		return err
	}
	c.Provider, err = c.Run(extra.appliedTo(Command{Name: providerName, Args: []string{nodeClassRefresh}, Env: append(c.rackEnv(),
		"KUBECONFIG="+kubeconfig,
		"POD_NAMESPACE="+metav1.NamespaceSystem,
		"BIND_ADDRESS="+loopback.String(),
		"DISABLE_LEADER_ELECTION=true",
		"LEADER_ELECTION_NAMESPACE="+metav1.NamespaceSystem,
		fmt.Sprint("METRICS_PORT=", metricsPort),
		fmt.Sprint("HEALTH_PROBE_PORT=", healthPort),
	)}))
	if err != nil {
		return err
	}
	c.Provider.URL = fmt.Sprint("http://127.0.0.1:", metricsPort)
	return c.Provider.await(ctx, answers(fmt.Sprintf("http://127.0.0.1:%d/readyz", healthPort)))
}

// StartCCM starts the cloud controller manager in a cluster that began without it, and waits until it is ready.
func (c *Cluster) StartCCM(ctx context.Context, extra Extra) error {
	kubeconfig, err := c.grantRoles(ctx, ccmName)
	if err != nil {
		return err
	}
	if err := allowProxies(ctx, c, extra.Args); err != nil {
		return err
	}
	port, err := FreePort()
	if err != nil {
		return err
	}
	c.CCM, err = c.Run(extra.appliedTo(Command{Name: ccmName, Env: append(c.rackEnv(), "POD_NAMESPACE="+metav1.NamespaceSystem), Args: []string{
		"--kubeconfig=" + kubeconfig,
		"--cloud-provider=oxide",
		"--leader-elect=false",
		"--proxy-namespaces=" + metav1.NamespaceDefault,
		"--bind-address=127.0.0.1",
		fmt.Sprint("--secure-port=", port),
		"--authorization-always-allow-paths=/healthz,/metrics,/debug/pprof/*",
	}}))
	if err != nil {
		return err
	}
	c.CCM.URL = fmt.Sprint("https://127.0.0.1:", port)
	return c.CCM.await(ctx, answers(c.CCM.URL+"/healthz"))
}

func (c *Cluster) grantRoles(ctx context.Context, serviceAccount string) (kubeconfig string, err error) {
	if c.Rack == nil {
		return "", fmt.Errorf("%s needs the rack, which this cluster runs without", serviceAccount)
	}
	c.rolesOnce.Do(func() { c.rolesErr = c.Apply(ctx, roles) })
	if c.rolesErr != nil {
		return "", c.rolesErr
	}
	return c.KubeconfigFor(ctx, metav1.NamespaceSystem, releasePrefix+serviceAccount)
}

func (c *Cluster) rackEnv() []string {
	return []string{"OXIDE_HOST=" + c.RackURL, "OXIDE_TOKEN_FILE=" + c.TokenFile, "OXIDE_PROJECT=" + c.Rack.Project()}
}

// Get returns what the provider or the CCM serves at a path such as /metrics.
func (p *Process) Get(ctx context.Context, path string) ([]byte, error) { return get(ctx, p.URL+path) }

func answers(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := get(ctx, url)
		return err
	}
}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
