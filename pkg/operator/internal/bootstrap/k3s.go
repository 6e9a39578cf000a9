package bootstrap

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
)

// agentConfig is a drop-in for a K3s or RKE2 agent. A key that ends in + adds to the image's own list.
type agentConfig struct {
	Server           string   `json:"server"`
	Token            string   `json:"token"`
	NodeName         string   `json:"node-name"`
	Labels           []string `json:"node-label+"`
	Taints           []string `json:"node-taint+"`
	KubeletArguments []string `json:"kubelet-arg+"`
}

func renderK3s(j join) ([]byte, error) { return renderAgent(j, "k3s") }

func renderAgent(j join, program string) ([]byte, error) {
	directory := "/etc/rancher/" + program + "/config.yaml.d"
	config, err := yamlFile(directory+"/50-karpenter.yaml", agentConfig{
		Server:           j.endpoint,
		Token:            secureToken(j.ca, j.token),
		NodeName:         j.nodeName,
		Labels:           j.labelList(),
		Taints:           j.taintList(),
		KubeletArguments: append([]string{"cloud-provider=external"}, kubeletFlags(j.kubelet)...),
	})
	if err != nil {
		return nil, err
	}
	return renderCloudInit(j, distribution{
		files: []file{config},
		commands: fmt.Sprintf(`echo "kubelet-arg+: ['provider-id=$provider_id']" >%s/51-karpenter-provider-id.yaml
systemctl enable --now %s-agent
`, directory, program),
		storage: []string{"/var/lib/rancher"},
	})
}

// secureToken prefixes a token with the hash by which an agent knows its server: that of the
// PEM text for a lone CA, and that of the root certificate for a chain.
func secureToken(ca []byte, token string) string {
	if strings.HasPrefix(token, "K10") {
		return token
	}
	if !tokenutil.IsValidBootstrapToken(token) {
		// Any other shared token is the password of the user "node".
		token = "node:" + token
	}
	hashed := ca
	if root := rootOf(ca); root != nil {
		hashed = root.Raw
	}
	return fmt.Sprintf("K10%x::%s", sha256.Sum256(hashed), token)
}

// rootOf follows a bundle's first certificate up to its root. It returns nil if the rest of the bundle has none.
func rootOf(bundle []byte) *x509.Certificate {
	certificates, err := cert.ParseCertsPEM(bundle)
	if err != nil {
		return nil
	}
	current, rest := certificates[0], certificates[1:]
	for {
		i := slices.IndexFunc(rest, func(issuer *x509.Certificate) bool { return current.CheckSignatureFrom(issuer) == nil })
		if i < 0 {
			return nil
		}
		current = rest[i]
		if current.CheckSignatureFrom(current) == nil {
			return current
		}
		rest = slices.Delete(rest, i, i+1)
	}
}
