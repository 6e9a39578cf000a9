package bootstrap

import (
	"bytes"
	"crypto/sha256"
	"fmt"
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
	if chain, _ := cert.ParseCertsPEM(ca); len(chain) > 1 {
		for _, certificate := range chain {
			if len(certificate.AuthorityKeyId) == 0 || bytes.Equal(certificate.AuthorityKeyId, certificate.SubjectKeyId) {
				hashed = certificate.Raw
				break
			}
		}
	}
	return fmt.Sprintf("K10%x::%s", sha256.Sum256(hashed), token)
}
