package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	serviceRangeV4 = "10.96.0.0/16"
	serviceRanges  = serviceRangeV4 + ",fd00:10:96::/112"

	maxNodeMonitorPeriod = 5 * time.Second
)

// noEgress sends the API server's connections to nodes, pods, Services and webhooks to a socket that does
// not exist. Their addresses are made up, and may belong to something real on this machine's network.
const noEgress = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: &nowhere
    proxyProtocol: HTTPConnect
    transport: {uds: {udsName: /dev/null/simulated-addresses-are-never-dialled}}
- name: controlplane
  connection: *nowhere
`

// controlPlane starts etcd and Kubernetes' own programs for a cluster.
type controlPlane struct{ *Cluster }

func (c controlPlane) startAPIServer(ctx context.Context) error {
	etcd, err := c.startEtcd(ctx)
	if err != nil {
		return err
	}
	port, err := FreePort()
	if err != nil {
		return err
	}
	if err := c.configureAccess(port); err != nil {
		return err
	}
	c.APIServer, err = c.runControlPlane("kube-apiserver", c.options.APIServer,
		"--etcd-servers="+etcd,
		"--bind-address="+c.options.Address.String(),
		"--advertise-address="+c.options.Address.String(),
		"--secure-port="+strconv.Itoa(port),
		"--endpoint-reconciler-type="+c.endpointReconciler(),
		"--tls-cert-file="+c.work.statePath("apiserver.crt"),
		"--tls-private-key-file="+c.work.statePath("apiserver.key"),
		"--client-ca-file="+c.work.statePath("ca.crt"),
		// Programs that delegate authentication expect these.
		"--requestheader-client-ca-file="+c.work.statePath("front-proxy-ca.crt"),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--token-auth-file="+c.work.statePath("tokens.csv"),
		"--enable-bootstrap-token-auth",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file="+c.work.statePath("sa.key"),
		"--service-account-signing-key-file="+c.work.statePath("sa.key"),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--allow-privileged",
		"--service-cluster-ip-range="+serviceRanges,
		"--egress-selector-config-file="+c.egressFile(),
		"--kubelet-client-certificate="+c.work.statePath("kubelet-client.crt"),
		"--kubelet-client-key="+c.work.statePath("kubelet-client.key"),
		"--kubelet-preferred-address-types=InternalIP",
		"--enable-priority-and-fairness=false",
		"--max-requests-inflight=0",
		"--max-mutating-requests-inflight=0",
	)
	if err != nil {
		return err
	}
	return c.APIServer.await(ctx, func(ctx context.Context) error {
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// egressFile is none for real guests, whose addresses are real and lead nowhere else.
func (c controlPlane) egressFile() string {
	if c.Real != nil {
		return ""
	}
	return c.work.statePath("egress.yaml")
}

// endpointReconciler is off on loopback, which is no valid endpoint for the kubernetes Service.
func (c controlPlane) endpointReconciler() string {
	if c.options.Address.IsLoopback() {
		return "none"
	}
	return "lease"
}

// configureAccess writes what the API server reads at its start, and makes the administrator's clients.
func (c controlPlane) configureAccess(port int) error {
	ca, err := pki{c.work, c.options.Address}.write()
	if err != nil {
		return fmt.Errorf("making certificates: %w", err)
	}
	c.Config = &rest.Config{
		Host:            "https://" + net.JoinHostPort(c.options.Address.String(), strconv.Itoa(port)),
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: ca},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	c.Kubeconfig = filepath.Join(c.Dir, "kubeconfig")
	if c.Clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme.Scheme}); err != nil {
		return err
	}
	return errors.Join(
		c.work.writeState("tokens.csv", []byte(c.Config.BearerToken+",admin,admin,system:masters\n")),
		c.work.writeState("egress.yaml", []byte(noEgress)),
		writeKubeconfig(c.Config, c.Kubeconfig, metav1.NamespaceDefault, c.Config.BearerToken),
	)
}

func (c controlPlane) startControllerManager(ctx context.Context) (err error) {
	c.ControllerManager, err = c.runControlPlane("kube-controller-manager", c.options.ControllerManager, append(c.controllerArgs(),
		"--controllers=*,bootstrap-signer-controller,token-cleaner-controller,-ttl-controller,-horizontal-pod-autoscaler-controller",
		"--root-ca-file="+c.work.statePath("ca.crt"),
		"--cluster-signing-cert-file="+c.work.statePath("ca.crt"),
		"--cluster-signing-key-file="+c.work.statePath("ca.key"),
		"--service-account-private-key-file="+c.work.statePath("sa.key"),
		"--flex-volume-plugin-dir="+c.work.statePath("flexvolume"),
		// The ratio of Kubernetes' defaults, 50 s to 40 s.
		"--node-monitor-grace-period="+(c.options.Rack.NodeLease*5/4).String(),
		"--node-monitor-period="+min(c.options.Rack.NodeLease/8, maxNodeMonitorPeriod).String(),
	)...)
	if err != nil {
		return err
	}
	// No pod is admitted until its ServiceAccount exists.
	return c.ControllerManager.await(ctx, func(ctx context.Context) error {
		_, err := c.Clientset.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (c controlPlane) startScheduler() (err error) {
	c.Scheduler, err = c.runControlPlane("kube-scheduler", c.options.Scheduler, c.controllerArgs()...)
	return err
}

func (c controlPlane) controllerArgs() []string {
	return []string{"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=1000"}
}

// runControlPlane trades some memory for CPU, which is what limits the size of a simulation.
func (c controlPlane) runControlPlane(name string, extra Extra, args ...string) (*Process, error) {
	return c.Run(extra.appliedTo(Command{Name: name, Args: args, Env: []string{"GOGC=200"}}))
}

func (e Extra) appliedTo(command Command) Command {
	command.Args = append(command.Args, e.Args...)
	command.Env = append(command.Env, e.Env...)
	return command
}
