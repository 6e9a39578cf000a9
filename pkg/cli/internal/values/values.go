// Package values turns a login into the Secret and the Helm values that both charts take.
//
// The values are meant for git and the token is not, so the token goes only into the Secret. Users add to the values file
// and run the command again to rotate a token, so a file that exists is replaced only when they say so.
package values

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

// Secret holds the credentials under the keys that Oxide's own CCM reads too.
func Secret(namespace, name, host, project string, token oxide.Token) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{cluster.HostKey: []byte(host), cluster.ProjectKey: []byte(project), cluster.TokenKey: []byte(token)},
	}
}

// SaveSecret writes the Secret to a file that only the user can read, even if the file was there before.
func SaveSecret(path string, format output.Format, secret *corev1.Secret) error {
	var text bytes.Buffer
	if err := format.Encode(&text, secret); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if err := os.Chmod(path, 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}

// Values are the settings that the two charts share.
type Values struct {
	Registry       string         `json:"registry,omitempty"`
	Oxide          Oxide          `json:"oxide"`
	APIServer      APIServer      `json:"apiServer,omitzero"`
	PrivateAddress PrivateAddress `json:"privateAddress,omitempty"`
}

// APIServer is where pods on the host's network reach the API server. It is also a flag's value.
type APIServer struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

// Set parses host:port.
func (s *APIServer) Set(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	if err != nil || len(validation.IsValidPortNum(number)) > 0 || (net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0) {
		return errors.New("use a host and a port, such as 172.30.0.5:6443")
	}
	*s = APIServer{host, number}
	return nil
}

func (s *APIServer) String() string {
	if s.Host == "" {
		return ""
	}
	return net.JoinHostPort(s.Host, strconv.Itoa(s.Port))
}

// Type names the flag's value in the help.
func (s *APIServer) Type() string { return "host:port" }

// Oxide says how the controllers reach the rack and name the cluster.
type Oxide struct {
	SecretName string `json:"secretName"`
	CABundle   string `json:"caBundle,omitempty"`
	ClusterID  string `json:"clusterID,omitempty"`
	Region     string `json:"region,omitempty"`
	Zone       string `json:"zone,omitempty"`
}

// CABundle returns the certificates in a PEM file, and leaves out any private key that is kept beside them.
func CABundle(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	var bundle []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	return string(bundle), nil
}

// Save writes the values to path. A file that already holds them is left as it is, with whatever the user
// has added. One that disagrees is replaced only if overwrite is set.
func (v Values) Save(path string, overwrite bool) (written bool, err error) {
	if !overwrite {
		switch existing, err := textfile.Read(path); {
		case err == nil && v.isIn(existing):
			return false, nil
		case err == nil:
			return false, fmt.Errorf("%s exists and holds other values: pass --overwrite to replace it, or --values-file to name another file", path)
		case !errors.Is(err, fs.ErrNotExist):
			return false, err
		}
	}
	var text bytes.Buffer
	output.Comment(&text, "Values for both charts: "+cluster.ProviderName+" and "+cluster.CCMName+".", "The token is in the Secret, so this file can be committed.")
	if err := output.YAML.Encode(&text, v); err != nil {
		return false, err
	}
	return true, os.WriteFile(path, text.Bytes(), 0o644)
}

// isIn reports whether a values file has every setting that v has.
func (v Values) isIn(text []byte) bool {
	var saved Values
	if yaml.Unmarshal(text, &saved) != nil {
		return false
	}
	has := func(saved, wanted string) bool { return wanted == "" || saved == wanted }
	return has(saved.Registry, v.Registry) && has(saved.Oxide.SecretName, v.Oxide.SecretName) && has(saved.Oxide.CABundle, v.Oxide.CABundle) &&
		has(saved.Oxide.ClusterID, v.Oxide.ClusterID) && has(saved.Oxide.Region, v.Oxide.Region) && has(saved.Oxide.Zone, v.Oxide.Zone) &&
		has(saved.APIServer.String(), v.APIServer.String()) && has(saved.PrivateAddress.String(), v.PrivateAddress.String())
}
