package bootstrap

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// server is where a node joins, and the CA that it must find there.
type server struct {
	endpoint string
	ca       []byte
}

// findServer discovers what the spec leaves out. Talos's machine config brings its own.
func (p *Provider) findServer(ctx context.Context, settings v1alpha1.Bootstrap, nodeName string) (found server, err error) {
	discovers := settings.Family != v1alpha1.FamilyTalos
	found.endpoint = settings.Endpoint
	if found.endpoint == "" && discovers && needs(settings, ".Endpoint") {
		if found, err = p.discoverEndpoint(ctx, settings.Family, nodeName); err != nil {
			return found, err
		}
	}
	if settings.CABundle != "" {
		found.ca, err = cleanCertificates(settings.CABundle)
	} else if len(found.ca) == 0 && discovers && needs(settings, ".CABundle") {
		found.ca, err = p.discoverRootCA(ctx)
	}
	return found, err
}

func (p *Provider) discoverEndpoint(ctx context.Context, family v1alpha1.BootstrapFamily, nodeName string) (server, error) {
	if family == v1alpha1.FamilyKubeadm || family == v1alpha1.FamilyCustom {
		return p.discoverClusterInfo(ctx)
	}
	endpoint, err := p.discoverAPIServer(ctx, nodeName)
	if err == nil && family == v1alpha1.FamilyRKE2 {
		endpoint = withPort(endpoint, rke2SupervisorPort)
	}
	return server{endpoint: endpoint}, err
}

// cleanCertificates spells PEM as a server does, because RKE2 and K3s hash the text.
func cleanCertificates(bundle string) ([]byte, error) {
	certificates, err := cert.ParseCertsPEM(cleanText([]byte(bundle)))
	if err != nil {
		return nil, invalid(ReasonInvalidSettings, "spec.bootstrap.caBundle holds no valid PEM certificate")
	}
	return cert.EncodeCertificates(certificates...)
}

// discoverClusterInfo reads what kubeadm publishes for joining nodes. Unlike an API server's own
// address, it names the load balancer in front of them all.
func (p *Provider) discoverClusterInfo(ctx context.Context) (server, error) {
	info, err := read[corev1.ConfigMap](ctx, p, metav1.NamespacePublic, tokenapi.ConfigMapClusterInfo)
	if client.IgnoreNotFound(err) != nil {
		return server{}, fmt.Errorf("reading cluster-info: %w", err)
	}
	if config, err := clientcmd.Load([]byte(info.Data[tokenapi.KubeConfigKey])); err == nil && len(config.Clusters) == 1 {
		for _, cluster := range config.Clusters {
			if cluster.Server != "" {
				return server{endpoint: cluster.Server, ca: cluster.CertificateAuthorityData}, nil
			}
		}
	}
	return server{}, invalid(ReasonDiscoveryFailed,
		"the ConfigMap kube-public/cluster-info is missing or names no cluster: check spec.bootstrap.family, or set spec.bootstrap.endpoint")
}

// discoverRootCA reads the CA that Kubernetes publishes in every namespace.
func (p *Provider) discoverRootCA(ctx context.Context) ([]byte, error) {
	root, err := read[corev1.ConfigMap](ctx, p, metav1.NamespaceSystem, "kube-root-ca.crt")
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading kube-root-ca.crt: %w", err)
	}
	if root.Data["ca.crt"] == "" {
		return nil, invalid(ReasonDiscoveryFailed, "the ConfigMap kube-system/kube-root-ca.crt is missing: set spec.bootstrap.caBundle")
	}
	return []byte(root.Data["ca.crt"]), nil
}

// discoverAPIServer picks one of the live API servers. An agent needs it only to join, and learns of the others then.
// The choice follows from the node's name, so that one server that refuses joins does not stop them all.
func (p *Provider) discoverAPIServer(ctx context.Context, nodeName string) (string, error) {
	slice, err := read[discoveryv1.EndpointSlice](ctx, p, metav1.NamespaceDefault, "kubernetes")
	if client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("reading the API servers' addresses: %w", err)
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; ready == nil || *ready {
			addresses = append(addresses, endpoint.Addresses...)
		}
	}
	if len(addresses) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return "", invalid(ReasonDiscoveryFailed, "the EndpointSlice default/kubernetes lists no API server: set spec.bootstrap.endpoint")
	}
	address := addresses[crc32.ChecksumIEEE([]byte(nodeName))%uint32(len(addresses))]
	return "https://" + net.JoinHostPort(address, strconv.Itoa(int(*slice.Ports[0].Port))), nil
}

func withPort(endpoint, port string) string {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return endpoint
	}
	parsed.Host = net.JoinHostPort(parsed.Hostname(), port)
	return parsed.String()
}
