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
func (all *guests) join(ctx context.Context, g *guest, instance rack.Instance) (*kubeletConfig, error) {
	if instance.Fixed != nil {
		return fixedConfig(instance), nil
	}
	if instance.Image.NeverJoins {
		return nil, fmt.Errorf("kubelet.service: failed to start on the image %s", instance.Image.Name)
	}
	m := newMachine(instance, func(line string) { all.console(instance, line) })
	m.lenient = all.AnyJoin
	request, err := m.readUserData(ctx)
	if err != nil {
		return nil, err
	}
	if err := request.kubelet.addImageFlags(instance.Image); err != nil {
		return nil, fmt.Errorf("kubelet: the image's kubeletArgs: %w", err)
	}
	if err := request.kubelet.validate(instance); err != nil {
		return nil, fmt.Errorf("kubelet: %w", err)
	}
	if !all.AnyJoin {
		if err := all.prove(ctx, request, m.console); err != nil {
			return nil, fmt.Errorf("%s: %w", request.program, err)
		}
	}
	if m.hasLinks() {
		g.machine = m
	}
	return request.kubelet, nil
}

// prove checks that the request names this cluster, and shows its token to the API server.
func (all *guests) prove(ctx context.Context, request *joinRequest, console func(string)) error {
	if !all.reaches(request) {
		return fmt.Errorf("cannot reach %s: this cluster is at %s", request.server, all.identity.server)
	}
	if !all.identity.trustedBy(request) {
		return errors.New("the server's certificate is not signed by the CA that the user data names")
	}
	if request.agent && all.AgentToken != "" && request.token == all.AgentToken {
		return nil
	}
	groups, err := all.authenticate(ctx, request, console)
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
func (all *guests) authenticate(ctx context.Context, request *joinRequest, console func(string)) ([]string, error) {
	if strings.ContainsAny(request.token, "\r\n") {
		return nil, errors.New("it has a line break in it")
	}
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 100*time.Millisecond, 10*time.Second
	var once sync.Once
	return backoff.Retry(ctx, func() ([]string, error) {
		var review authenticationv1.SelfSubjectReview
		err := all.anonymous.AuthenticationV1().RESTClient().Post().Resource("selfsubjectreviews").
			SetHeader("Authorization", "Bearer "+request.token).Body(&review).Do(ctx).Into(&review)
		if apierrors.IsUnauthorized(err) {
			once.Do(func() { console(request.program + ": the server refused the join token; trying again") })
		}
		return review.Status.UserInfo.Groups, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(tokenPatience))
}

// reaches is true if the request names the API server, or a fixed node that might run one.
func (all *guests) reaches(request *joinRequest) bool {
	server, err := url.Parse(request.server)
	if err != nil || server.Scheme != "https" {
		return false
	}
	if server.Hostname() == all.identity.server.Hostname() {
		return request.agent || server.Port() == all.identity.server.Port()
	}
	return slices.ContainsFunc(all.Rack.State().Instances, func(instance rack.Instance) bool {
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
