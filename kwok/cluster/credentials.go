package cluster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const credentialLifetime = 365 * 24 * time.Hour

// pki is the keys and certificates of a control plane that listens at an address.
type pki struct {
	*workspace
	address netip.Addr
}

// write writes them all, and returns the CA's certificate.
func (p pki) write() ([]byte, error) {
	// A VM that joins may have a clock that is a little behind.
	notBefore := time.Now().Add(-time.Hour)
	ca, caKey, err := p.writeCA("ca", notBefore)
	if err != nil {
		return nil, err
	}
	if _, _, err := p.writeCA("front-proxy-ca", notBefore); err != nil {
		return nil, err
	}
	if _, err := p.writeKey("sa.key"); err != nil {
		return nil, err
	}
	for name, certificate := range map[string]*x509.Certificate{
		"apiserver": {
			Subject:     pkix.Name{CommonName: "kube-apiserver"},
			DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"},
			IPAddresses: []net.IP{p.address.AsSlice(), netip.MustParsePrefix(serviceRangeV4).Addr().Next().AsSlice()},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		},
		"kubelet-client": {
			Subject:     pkix.Name{CommonName: "kube-apiserver-kubelet-client", Organization: []string{"system:masters"}},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		},
	} {
		key, err := p.writeKey(name + ".key")
		if err != nil {
			return nil, err
		}
		certificate.NotBefore, certificate.NotAfter = notBefore, notBefore.Add(credentialLifetime)
		certificate.KeyUsage = x509.KeyUsageDigitalSignature
		signed, err := x509.CreateCertificate(rand.Reader, certificate, ca, key.Public(), caKey)
		if err != nil {
			return nil, err
		}
		if err := p.writeState(name+".crt", certificatePEM(signed)); err != nil {
			return nil, err
		}
	}
	return certificatePEM(ca.Raw), nil
}

func (p pki) writeCA(name string, notBefore time.Time) (*x509.Certificate, crypto.Signer, error) {
	key, err := p.writeKey(name + ".key")
	if err != nil {
		return nil, nil, err
	}
	ca, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "oxide-sim-" + name, NotBefore: notBefore}, key)
	if err != nil {
		return nil, nil, err
	}
	return ca, key, p.writeState(name+".crt", certificatePEM(ca.Raw))
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}

func (p pki) writeKey(name string) (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	return key, p.writeState(name, encoded)
}

// contextName names the cluster, the user and the context in every kubeconfig.
const contextName = "oxide-sim"

func writeKubeconfig(config *rest.Config, path, namespace, token string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{contextName: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{contextName: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{contextName: {Cluster: contextName, AuthInfo: contextName, Namespace: namespace}},
		CurrentContext: contextName,
	}, path)
}
