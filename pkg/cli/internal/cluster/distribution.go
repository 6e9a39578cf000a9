package cluster

import (
	"cmp"
	"encoding/json"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// The annotations in which RKE2 and K3s record a node's settings, as a JSON list of arguments.
const (
	rke2Args = "rke2.io/node-args"
	k3sArgs  = "k3s.io/node-args"
)

// Family recognises the distribution, and says by what. Both are empty if it cannot.
func (c Cluster) Family() (family v1alpha1.BootstrapFamily, evidence string) {
	for _, node := range c.Nodes {
		switch info := node.Status.NodeInfo; {
		case node.Annotations[rke2Args] != "" || strings.Contains(info.KubeletVersion, "+rke2"):
			return v1alpha1.FamilyRKE2, "Node " + node.Name + " runs RKE2"
		case node.Annotations[k3sArgs] != "" || strings.Contains(info.KubeletVersion, "+k3s"):
			return v1alpha1.FamilyK3s, "Node " + node.Name + " runs K3s"
		case strings.HasPrefix(info.OSImage, "Talos"):
			return v1alpha1.FamilyTalos, "Node " + node.Name + " runs Talos"
		}
	}
	for _, key := range []client.ObjectKey{kubeadmConfig, clusterInfo} {
		if _, found := c.Settings[key]; found {
			return v1alpha1.FamilyKubeadm, "the cluster has kubeadm's ConfigMap " + key.String()
		}
	}
	return "", ""
}

// nodeArgs are the arguments that RKE2 or K3s runs with, those from its config file included.
type nodeArgs []string

func argsOf(node *corev1.Node) nodeArgs {
	var args nodeArgs
	if json.Unmarshal([]byte(cmp.Or(node.Annotations[rke2Args], node.Annotations[k3sArgs])), &args) != nil {
		return nil
	}
	return args
}

func (a nodeArgs) isServer() bool { return len(a) > 0 && a[0] == "server" }

func (a nodeArgs) isOn(name string) bool {
	value := flagValue(a, name)
	return value != "false" && (value != "" || slices.Contains(a, "--"+name))
}

func (a nodeArgs) disables(component string) bool {
	return slices.Contains(strings.Split(strings.Join(flagValues(a, "disable"), ","), ","), component)
}

// BuiltIns names the RKE2 or K3s servers that run their own cloud controller, and those that run ServiceLB.
func (c Cluster) BuiltIns() (cloudController, serviceLB []string) {
	for i := range c.Nodes {
		node := &c.Nodes[i]
		args, isRKE2 := argsOf(node), node.Annotations[rke2Args] != ""
		if !args.isServer() {
			continue
		}
		// RKE2's cloud-provider-name only tells its kubelets and controller manager: its own cloud controller still runs.
		if !args.isOn("disable-cloud-controller") {
			cloudController = append(cloudController, node.Name)
		}
		if args.isOn("enable-servicelb") || (!isRKE2 && !args.disables("servicelb")) {
			serviceLB = append(serviceLB, node.Name)
		}
	}
	return cloudController, serviceLB
}

// Proxy is what turns a Service's address into a pod's. Its name is empty if none was found.
type Proxy struct{ Name, Mode string }

// The names of the proxies that are recognised. KubeProxy is Kubernetes' own.
const (
	KubeProxy  = "kube-proxy"
	KubeRouter = "kube-router"
	Cilium     = "Cilium"
)

// Proxy recognises the service proxy.
func (c Cluster) Proxy() Proxy {
	if key, found := c.ciliumConfig(); found && slices.Contains([]string{"true", "strict"}, c.Settings[key]["kube-proxy-replacement"]) {
		return Proxy{Name: Cilium}
	}
	// Its service proxy is on unless it is turned off, whether or not kube-proxy runs too.
	if router := c.daemonSet(KubeRouter); router != nil {
		if on, err := strconv.ParseBool(containerFlag(router.Spec.Template, "run-service-proxy")); on || err != nil {
			return Proxy{KubeRouter, "ipvs"}
		}
	}
	if daemonSet := c.daemonSet(KubeProxy); daemonSet != nil {
		var config struct{ Mode string }
		_ = yaml.Unmarshal([]byte(c.Settings[proxyConfig]["config.conf"]), &config) // Without a config, the flag decides.
		return Proxy{KubeProxy, cmp.Or(config.Mode, containerFlag(daemonSet.Spec.Template, "proxy-mode"), "iptables")}
	}
	return c.embeddedProxy()
}

// embeddedProxy is the kube-proxy that RKE2 and K3s start on each node. One node in IPVS mode is enough to break traffic.
func (c Cluster) embeddedProxy() Proxy {
	var proxy Proxy
	for i := range c.Nodes {
		args := argsOf(&c.Nodes[i])
		if args.isOn("disable-kube-proxy") {
			return Proxy{}
		}
		if args == nil || proxy.Mode == "ipvs" {
			continue
		}
		proxy = Proxy{KubeProxy, cmp.Or(proxy.Mode, "iptables")}
		for _, arg := range flagValues(args, "kube-proxy-arg") {
			if mode, found := strings.CutPrefix(strings.TrimLeft(arg, "-"), "proxy-mode="); found {
				proxy.Mode = mode
			}
		}
	}
	return proxy
}

// DirectAPIServer is where a pod on the host's network reaches the API server with no service proxy, as host:port, or "".
func (c Cluster) DirectAPIServer() string {
	family, _ := c.Family()
	if address, found := nodeLocalAPIServers[family]; found {
		return address
	}
	config, err := clientcmd.Load([]byte(c.Settings[clusterInfo]["kubeconfig"]))
	if err != nil {
		return ""
	}
	for _, cluster := range config.Clusters {
		if server, err := url.Parse(cluster.Server); err == nil && server.Hostname() != "" {
			return net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
		}
	}
	return ""
}

// nodeLocalAPIServers are the load balancers that these distributions run on every node. Talos calls its own KubePrism.
var nodeLocalAPIServers = map[v1alpha1.BootstrapFamily]string{
	v1alpha1.FamilyRKE2: "127.0.0.1:6443", v1alpha1.FamilyK3s: "127.0.0.1:6444", v1alpha1.FamilyTalos: "localhost:7445",
}

// OmniAuditSkip is the annotation that keeps Omni, which manages Talos clusters, from deleting a NotReady Node it did not make.
const OmniAuditSkip = "omni.sidero.dev/node-audit-skip"

// StartupTaints are the taints that the CNI keeps on a node until its agent is up, with the CNI's name.
func (c Cluster) StartupTaints() (cni string, taints []corev1.Taint) {
	key, found := c.ciliumConfig()
	if !found || c.Settings[key]["remove-cilium-node-taints"] == "false" {
		return "", nil
	}
	taintKey := cmp.Or(c.Settings[key]["agent-not-ready-taint-key"], "node.cilium.io/agent-not-ready")
	return "Cilium", []corev1.Taint{{Key: taintKey, Value: "true", Effect: corev1.TaintEffectNoExecute}}
}

func (c Cluster) ciliumConfig() (client.ObjectKey, bool) {
	if agent := c.daemonSet("cilium"); agent != nil {
		return client.ObjectKey{Namespace: agent.Namespace, Name: "cilium-config"}, true
	}
	return client.ObjectKey{}, false
}

func (c Cluster) daemonSet(name string) *appsv1.DaemonSet {
	for i := range c.DaemonSets {
		if daemonSet := &c.DaemonSets[i]; daemonSet.Name == name || daemonSet.Labels["k8s-app"] == name {
			return daemonSet
		}
	}
	return nil
}
