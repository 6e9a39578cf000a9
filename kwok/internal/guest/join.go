package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// tokenPatience is kubeadm's timeout for the TLS bootstrap.
const tokenPatience = 5 * time.Minute

// joinRequest is what a distribution makes of the user data.
type joinRequest struct {
	// program names the distribution on the console.
	program string
	// server is a URL. An agent's has the port of the supervisor, not of the API server.
	server string
	agent  bool
	// The cluster must have the CA, or match one of the pins. With neither, any cluster is trusted.
	ca   []byte
	pins []string
	// The token must authenticate as a member of the group.
	token, group string
	kubelet      *kubeletConfig
}

// clusterIdentity is how a guest recognises the cluster.
type clusterIdentity struct {
	server *url.URL
	caPEM  []byte
	ca     *x509.Certificate
}

func identify(config *rest.Config) (identity clusterIdentity, err error) {
	if identity.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return identity, err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return identity, err
	}
	certificates, err := certutil.ParseCertsPEM(config.CAData)
	if err != nil {
		return identity, fmt.Errorf("the kubeconfig must name the cluster's CA: %w", err)
	}
	identity.caPEM, identity.ca = config.CAData, certificates[0]
	return identity, nil
}

// join does all that comes before the kubelet starts, and returns that kubelet's settings.
func (f *fleet) join(ctx context.Context, instance rack.Instance) (*kubeletConfig, error) {
	if instance.Fixed != nil {
		return fixedConfig(instance), nil
	}
	if instance.Image.NeverJoins {
		return nil, fmt.Errorf("kubelet.service: failed to start on the image %s", instance.Image.Name)
	}
	m := newMachine(instance, func(line string) { f.console(instance, line) })
	m.lenient = f.AnyJoin
	request, err := m.readUserData(ctx)
	if err != nil {
		return nil, err
	}
	if err := request.kubelet.validate(instance); err != nil {
		return nil, fmt.Errorf("kubelet: %w", err)
	}
	if !f.AnyJoin {
		if err := f.prove(ctx, request, m.console); err != nil {
			return nil, fmt.Errorf("%s: %w", request.program, err)
		}
	}
	return request.kubelet, nil
}

func (m *machine) readUserData(ctx context.Context) (*joinRequest, error) {
	if isTalos(m.instance.UserData) {
		return readTalos(m.instance)
	}
	if err := m.runCloudInit(ctx); err != nil {
		return nil, err
	}
	var kubeadmConfig string
	var kubeletDisk rack.Disk
	m.update(func() { kubeadmConfig, kubeletDisk = m.kubeadmConfig, m.mounts[m.kubeletMount] })
	kubelet := &kubeletConfig{name: m.instance.Hostname, disk: kubeletDisk}
	if kubeadmConfig != "" {
		return m.readKubeadm(kubeadmConfig, kubelet)
	}
	for _, program := range []string{"rke2", "k3s"} {
		if slices.Contains(m.startedUnits(), program+"-agent.service") {
			return m.readAgent(program, kubelet)
		}
	}
	return nil, errors.New("cloud-init: finished without running `kubeadm join` or starting rke2-agent or k3s-agent")
}

// prove checks that the request names this cluster, and shows its token to the API server.
func (f *fleet) prove(ctx context.Context, request *joinRequest, console func(string)) error {
	if !f.reaches(request) {
		return fmt.Errorf("cannot reach %s: this cluster is at %s", request.server, f.identity.server)
	}
	if !f.identity.trustedBy(request) {
		return errors.New("the server's certificate is not signed by the CA that the user data names")
	}
	if request.agent && f.AgentToken != "" && request.token == f.AgentToken {
		return nil
	}
	groups, err := f.authenticate(ctx, request, console)
	if err != nil {
		return fmt.Errorf("giving up on the join token: %w", err)
	}
	if !slices.Contains(groups, request.group) {
		return fmt.Errorf("the join token is not in the group %s", request.group)
	}
	return nil
}

// authenticate returns the token's groups. It keeps trying, as the real programs do: the API server
// learns of a new token a moment after it is made.
func (f *fleet) authenticate(ctx context.Context, request *joinRequest, console func(string)) ([]string, error) {
	if strings.ContainsAny(request.token, "\r\n") {
		return nil, errors.New("it has a line break in it")
	}
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 100*time.Millisecond, 10*time.Second
	var once sync.Once
	return backoff.Retry(ctx, func() ([]string, error) {
		var review authenticationv1.SelfSubjectReview
		err := f.anonymous.AuthenticationV1().RESTClient().Post().Resource("selfsubjectreviews").
			SetHeader("Authorization", "Bearer "+request.token).Body(&review).Do(ctx).Into(&review)
		if apierrors.IsUnauthorized(err) {
			once.Do(func() { console(request.program + ": the server refused the join token; trying again") })
		}
		return review.Status.UserInfo.Groups, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(tokenPatience))
}

// reaches is true if the request names the API server, or a fixed node that might run one.
func (f *fleet) reaches(request *joinRequest) bool {
	server, err := url.Parse(request.server)
	if err != nil || server.Scheme != "https" {
		return false
	}
	if server.Hostname() == f.identity.server.Hostname() {
		return request.agent || server.Port() == f.identity.server.Port()
	}
	return slices.ContainsFunc(f.Rack.State().Instances, func(instance rack.Instance) bool {
		return instance.Fixed != nil && slices.ContainsFunc(nodeAddresses(instance), func(address corev1.NodeAddress) bool {
			return address.Address == server.Hostname()
		})
	})
}

func (c clusterIdentity) trustedBy(request *joinRequest) bool {
	if request.ca != nil {
		certificates, err := certutil.ParseCertsPEM(request.ca)
		return err == nil && slices.ContainsFunc(certificates, func(ca *x509.Certificate) bool { return bytes.Equal(ca.Raw, c.ca.Raw) })
	}
	return len(request.pins) == 0 ||
		slices.Contains(request.pins, fmt.Sprintf("sha256:%x", sha256.Sum256(c.ca.RawSubjectPublicKeyInfo))) ||
		slices.Contains(request.pins, fmt.Sprintf("K10%x", sha256.Sum256(c.caPEM)))
}
