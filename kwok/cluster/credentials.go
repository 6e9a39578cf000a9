package cluster

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const credentialLifetime = 365 * 24 * time.Hour

// writePKI writes the keys and certificates of the control plane, and returns the CA's certificate.
func (c *Cluster) writePKI() ([]byte, error) {
	// A VM that joins may have a clock that is a little behind.
	notBefore := time.Now().Add(-time.Hour)
	ca, caKey, err := c.writeCA("ca", notBefore)
	if err != nil {
		return nil, err
	}
	if _, _, err := c.writeCA("front-proxy-ca", notBefore); err != nil {
		return nil, err
	}
	if _, err := c.writeKey("sa.key"); err != nil {
		return nil, err
	}
	for name, certificate := range map[string]*x509.Certificate{
		"apiserver": {
			Subject:     pkix.Name{CommonName: "kube-apiserver"},
			DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"},
			IPAddresses: []net.IP{c.options.Address.AsSlice(), netip.MustParsePrefix(serviceRangeV4).Addr().Next().AsSlice()},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		},
		"kubelet-client": {
			Subject:     pkix.Name{CommonName: "kube-apiserver-kubelet-client", Organization: []string{"system:masters"}},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		},
	} {
		key, err := c.writeKey(name + ".key")
		if err != nil {
			return nil, err
		}
		certificate.NotBefore, certificate.NotAfter = notBefore, notBefore.Add(credentialLifetime)
		certificate.KeyUsage = x509.KeyUsageDigitalSignature
		signed, err := x509.CreateCertificate(rand.Reader, certificate, ca, key.Public(), caKey)
		if err != nil {
			return nil, err
		}
		if err := c.writeState(name+".crt", certificatePEM(signed)); err != nil {
			return nil, err
		}
	}
	return certificatePEM(ca.Raw), nil
}

func (c *Cluster) writeCA(name string, notBefore time.Time) (*x509.Certificate, crypto.Signer, error) {
	key, err := c.writeKey(name + ".key")
	if err != nil {
		return nil, nil, err
	}
	ca, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "oxide-sim-" + name, NotBefore: notBefore}, key)
	if err != nil {
		return nil, nil, err
	}
	return ca, key, c.writeState(name+".crt", certificatePEM(ca.Raw))
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}

func (c *Cluster) writeKey(name string) (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	return key, c.writeState(name, encoded)
}

func (c *Cluster) writeState(name string, data []byte) error {
	return os.WriteFile(c.statePath(name), data, 0o600)
}

// KubeconfigFor writes a kubeconfig for a ServiceAccount that exists, and returns its path.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, serviceAccount string) (string, error) {
	request, err := c.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(credentialLifetime.Seconds()))},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("getting a token for the ServiceAccount %s/%s: %w", namespace, serviceAccount, err)
	}
	path := c.statePath(namespace + "_" + serviceAccount + ".kubeconfig")
	return path, c.writeKubeconfig(path, namespace, request.Status.Token)
}

func (c *Cluster) writeKubeconfig(path, namespace, token string) error {
	const name = "oxide-sim"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}
