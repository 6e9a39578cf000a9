// Package haproxy writes the files from which a proxy's pod runs stock HAProxy. It is pure: values in, text out.
//
// The kubelet updates a ConfigMap and each Secret at its own time, and any of them may be wrong. So the configuration
// comes in parts, one for each port, and the pod's script (supervise.sh) adopts each part only when `haproxy -c` accepts
// it together with its certificates. The same goes for options that older versions lack: everything else suits 2.2.
package haproxy

import (
	_ "embed"
	"fmt"
	"net/netip"
	"strings"
	"text/template"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// ScriptName is the file of Script, among those of Config.Files.
const ScriptName = "supervise.sh"

// Script is the pod's first process.
//
//go:embed supervise.sh
var Script string

//go:embed haproxy.tmpl
var templateText string

var templates = template.Must(template.New("").Parse(templateText))

// Config is one HAProxy.
type Config struct {
	// Threads is zero for one on each of the node's CPUs.
	Threads   int
	Listeners []Listener
}

// Listener is one port of a Service. Its names are DNS labels, which the API server has checked.
type Listener struct {
	servicespec.Proxy
	Service string
	// Port is the one that clients call, and ListenPort the one in the pod.
	Port, ListenPort int32
	TLS              bool
	// IPv6 listens on that family too.
	IPv6 bool
	// ClusterIP is the Service's own. It stands in while DNS names no pod that works.
	ClusterIP netip.Addr
	// Pods are found by DNS, unless this is the zero value. Then Endpoints lists them.
	Pods      SRV
	Endpoints []netip.AddrPort
}

// SRV is a named port of a headless Service.
type SRV struct {
	Port, Service, Namespace string
	IPv6                     bool
}

const (
	// slots is more pods than ever fit in an answer.
	slots = 128
	// maxAnswer is the largest DNS answer that every version reads.
	maxAnswer = 8192
)

// MaxPods is how many pods are sure to fit in one DNS answer. HAProxy does not hear of the rest.
func (s SRV) MaxPods() int {
	const header, fixed, domain = 300, 18, len(".svc.cluster.local.")
	host := len("255-255-255-255")
	if s.IPv6 {
		host = len("ffff-ffff-ffff-ffff--ffff-ffff")
	}
	return min(slots, (maxAnswer-header)/(fixed+1+host+1+len(s.Service)+1+len(s.Namespace)+domain))
}

// Files returns the script and the parts of the configuration, by name.
func (c Config) Files() map[string]string {
	files := map[string]string{
		ScriptName:      Script,
		"00-global.cfg": render("global", globalView{c, maxAnswer}),
		// Otherwise a reload closes idle keep-alive connections, perhaps just as a request is on its way.
		"01-idle-close.cfg": "# optional\n  option idle-close-on-response\n",
		// Otherwise a client's pod depends on the order of a DNS answer, and differs from one proxy to the next.
		"02-hash-key.cfg": "# optional\n  default-server hash-key addr-port\n",
		// Otherwise a pod's certificate has to have whatever name a client puts in its Host header.
		"03-no-sni.cfg": "# optional\n  default-server no-sni-auto no-check-sni-auto\n",
	}
	for _, listener := range c.Listeners {
		part := fmt.Sprintf("%d-%s.cfg", listener.ListenPort, listener.Service)
		files[part] = render("listener", listenerView{listener, "parts/" + part, balance[listener.Policy], slots})
	}
	return files
}

var balance = map[servicespec.Policy]string{
	servicespec.RoundRobin: "roundrobin", servicespec.LeastConnections: "leastconn", servicespec.IPHash: "source",
}

type globalView struct {
	Config
	MaxAnswer int
}

type listenerView struct {
	Listener
	// Dir holds the part's certificates.
	Dir, Balance string
	Slots        int
}

// Prefix starts the names of servers. Their saved state says whether they speak TLS, and would overrule the configuration.
func (v listenerView) Prefix() string {
	if v.BackendTLSSecret != "" {
		return "tls-"
	}
	return ""
}

// ConnectTimeout is also that of a check, as HAProxy's timeout check counts only from the connection. It is never long,
// since clients wait that much for a pod that has gone.
func (v listenerView) ConnectTimeout() time.Duration { return min(v.Check.Timeout, 3*time.Second) }

func render(name string, view any) string {
	var text strings.Builder
	// This fails only on a mistake in the template.
	utilruntime.Must(templates.ExecuteTemplate(&text, name, view))
	return text.String()
}
