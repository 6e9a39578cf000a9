// Package proxy runs HAProxy for the Services that ask for it, between their address and their pods.
//
// The address stays the Service's own. Its companion selects the proxy's pods in place of the Service's, so placement
// and failover go on as for any Service with externalTrafficPolicy Local. The work is split as in the Reconciler:
//
//   - The Router reads only caches. It tells each Frontend where its traffic goes, and says which Proxies there should be.
//   - The Writer makes their objects, and reports what the kubelet has said of their Secrets.
//
// Nothing is remembered but the objects. The last settings without a mistake are on a headless Service (member.go),
// and a Service's status and companion show whether its traffic already goes through the proxy.
package proxy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// DefaultImage is HAProxy's official one.
const DefaultImage = "haproxy:3.2"

// Settings say where proxies may run, and what they run.
type Settings struct {
	Namespaces       []string
	Image            string
	ImagePullSecrets []string
}

// AddFlags registers the settings, with their present values as defaults.
func (s *Settings) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&s.Namespaces, "proxy-namespaces", s.Namespaces, "The namespaces whose Services may ask for a proxy. The chart grants a role in each.")
	fs.StringVar(&s.Image, "proxy-image", s.Image, "The image of proxies: HAProxy 2.2 or later, with bash.")
	fs.StringSliceVar(&s.ImagePullSecrets, "proxy-image-pull-secrets", s.ImagePullSecrets, "The Secrets, in each of those namespaces, with which proxies pull their image.")
}

// Validate reports every mistake together.
func (s Settings) Validate() error {
	var errs []error
	for _, namespace := range s.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			errs = append(errs, fmt.Errorf("--proxy-namespaces: %q is not the name of a namespace", namespace))
		}
	}
	if len(s.Namespaces) > 0 && s.Image == "" {
		errs = append(errs, errors.New("--proxy-namespaces needs --proxy-image"))
	}
	return errors.Join(errs...)
}

// Proxy is one HAProxy Deployment, for the Services that have their addresses in common.
type Proxy struct {
	types.NamespacedName
	// members is empty for a Proxy that is no longer asked for, and may still get traffic. It is left as it is.
	members []member
	// addresses is how many nodes need a pod, and nodeSelector which may have one.
	addresses    int
	nodeSelector []corev1.NodeSelectorRequirement
	// holders and vacant are the host names of nodes. The latter is set only while the pods are on too few nodes that
	// have their ports free, and lists some that do.
	holders, vacant []string
	pods            pods
}

const (
	defaultReplicas = 2
	appName         = "oxide-proxy"
)

func (p *Proxy) replicas() int {
	asked := 0
	for _, m := range p.members {
		asked = max(asked, m.settings.Replicas)
	}
	if asked == 0 {
		asked = defaultReplicas
	}
	return max(asked, p.addresses)
}

func (p *Proxy) selector() map[string]string {
	return map[string]string{servicespec.ProxyLabel: p.Name}
}

// labels are none of the user's, as GitOps tools prune what carries theirs.
func (p *Proxy) labels() map[string]string {
	return map[string]string{servicespec.ProxyLabel: p.Name, "app.kubernetes.io/name": appName}
}

// secrets returns those that the pods need, in a fixed order.
func (p *Proxy) secrets() (mounts []mount) {
	for _, m := range p.members {
		mounts = append(mounts, m.mounts()...)
	}
	slices.SortFunc(mounts, func(a, b mount) int { return strings.Compare(a.path(), b.path()) })
	return mounts
}

// objectName is unlikely to be that of a user's object, and leaves room for what Kubernetes adds to a pod's.
func objectName(stem, role string, identity ...any) string {
	stem = strings.Map(func(r rune) rune {
		if r == '.' || r == '_' {
			return '-'
		}
		return r
	}, strings.ToLower(stem))
	return strings.TrimRight(stem[:min(len(stem), 24)], "-") + "-" + role + "-" + digest(identity)[:6]
}

func digest(value any) string {
	encoded, err := json.Marshal(value)
	// This fails only for a type that JSON lacks.
	utilruntime.Must(err)
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}
