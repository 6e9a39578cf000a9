package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/check"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestCheckPassesAHealthyCluster(t *testing.T) {
	w := newWorld(t)
	claim, worker, instance := w.karpenterNode("worker")
	w.add(claim, worker, nodeClass("default"), nodePool("default"), daemonSet("kube-proxy", "--proxy-mode=nftables"))
	w.install(w.newToken(enoughRoles, 90*24*time.Hour), provider("OXIDE_ZONE", "sim"), ccm())
	w.addService(service("web", w.address("web", markOf(clusterID, ownership.Service, "web").String(), instance.ID)))
	rules := slices.DeleteFunc(w.Rack.State().Firewall["default"], func(r rack.FirewallRule) bool { return r.Name == "allow-ssh" })
	w.must(w.Rack.SetFirewall("default", rules))
	w.addRule("https", "", "443")
	w.publishForCheck(options.FeatureGates{}, nodePool("default"))

	w.run("check", "--strict").want(exitOK, "0 failures, 0 warnings", "kube-proxy in nftables mode",
		"Secret kube-system/oxide-credentials is viewer on the silo and limited_collaborator on the project", "expires in 90d")
	for _, finding := range decode[check.Report](w.run("check", "-o", "json")).Findings {
		if finding.Level != check.OK {
			t.Errorf("got %v", finding)
		}
	}
}

func TestOnlyStrictFailsOnAWarning(t *testing.T) {
	w := newWorld(t)
	w.run("check").want(exitOK, "WARN service-proxy found no kube-proxy", "Fix:", "0 failures, 1 warning")
	w.run("check", "--strict", "-o", "yaml").want(exitCheckFailed, "warnings: 1")
}

// trouble is one thing wrong, and the finding that must follow: "level check: part of the message | part of the fix".
type trouble struct {
	want    string
	rack    func(*rack.Config)
	prepare func(*world)
}

func runTroubles(t *testing.T, troubles map[string]trouble) {
	for name, test := range troubles {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, func(c *rack.Config) {
				if test.rack != nil {
					test.rack(c)
				}
			})
			if test.prepare != nil {
				test.prepare(w)
			}
			heading, rest, _ := strings.Cut(test.want, ": ")
			message, fix, _ := strings.Cut(rest, " | ")
			o := w.run("check", "-o", "json")
			report := decode[check.Report](o)
			if !slices.ContainsFunc(report.Findings, func(f check.Finding) bool {
				return fmt.Sprintf("%s %s", f.Level, f.Check) == heading && strings.Contains(f.Message, message) && strings.Contains(f.Fix, fix)
			}) {
				t.Errorf("no finding is %q in:\n%s", test.want, w.run("check").stdout)
			}
			if fails := strings.HasPrefix(heading, "fail"); (o.code == exitCheckFailed) != fails {
				t.Errorf("exit code %d for:\n%s", o.code, w.run("check").stdout)
			}
			for _, f := range report.Findings {
				if (f.Level == check.Failure || f.Level == check.Warning) && f.Fix == "" {
					t.Errorf("%v has no fix", f)
				}
			}
		})
	}
}

func withRoles(roles rack.Roles) func(*rack.Config) { return func(c *rack.Config) { c.Roles = roles } }

func TestCheckFindsTroubleWithAccess(t *testing.T) {
	runTroubles(t, map[string]trouble{
		"no credentials": {want: "fail credentials: a host but no token | OXIDE_TOKEN", prepare: func(w *world) { w.t.Setenv("OXIDE_TOKEN", "") }},
		"rack down":      {want: "fail rack: does not answer | VPN", prepare: func(w *world) { w.must(w.Rack.Inject(rack.Fault{Status: 503})) }},
		"old rack":       {want: "fail api-version: does not serve | release 20", rack: func(c *rack.Config) { c.APIVersion = "2026032500.0.0" }},
		"revoked token":  {want: "fail token: refuses the token from OXIDE_TOKEN | oxide auth login", prepare: func(w *world) { w.must(w.Rack.RevokeToken(w.Rack.Token())) }},
		"lost project":   {want: "fail project: may not read it | oxide project list", prepare: func(w *world) { w.Rack.SetProjectAccess(false) }},
		"no cluster":     {want: "fail cluster: out of reach | --kubeconfig", prepare: func(w *world) { w.kube = nil }},
		"no silo role":   {want: "fail token-roles: no role on the silo | viewer role", rack: withRoles(rack.Roles{Project: rack.Collaborator})},
		"read-only":      {want: "fail token-roles: may not create | limited_collaborator", rack: withRoles(rack.Roles{Silo: rack.Viewer, Project: rack.Viewer})},
		"project admin":  {want: "warn token-roles: admin on the project | dedicated", rack: withRoles(rack.Roles{Silo: rack.Viewer, Project: rack.Admin})},
		"roles by group": {want: "warn token-roles: collaborator on the silo | dedicated", rack: withRoles(rack.Roles{Silo: rack.Collaborator, ViaGroup: true})},
		"the controllers' token has expired, though the user's works": {
			want:    "fail token: the token from Secret kube-system/oxide-credentials | kubectl oxide values",
			prepare: func(w *world) { w.install(w.newToken(enoughRoles, -time.Hour), provider(), ccm()) },
		},
		"the controllers' token is near expiry": {
			want:    "warn token-expiry: expires in 5h | no restart",
			prepare: func(w *world) { w.install(w.newToken(enoughRoles, 5*time.Hour), provider(), ccm()) },
		},
		"the firewall mode needs a stronger role": {want: "fail token-roles: may not write the firewall | the collaborator role", prepare: func(w *world) {
			writer := ccm()
			writer.Spec.Template.Spec.Containers[0].Args = []string{"--firewall-mode=Frontend"}
			w.install(w.newToken(enoughRoles, 0), provider(), writer)
		}},
		"the controllers use another rack, whose token must stay there": {
			want:    "fail project: uses the rack other.example | same rack",
			prepare: func(w *world) { w.add(credentials("other.example", "demo", "theirs"), ccm()) },
		},
	})
}

func TestCheckFindsTroubleInTheProject(t *testing.T) {
	serve := func(w *world, change func(*corev1.Service)) {
		_, worker, instance := w.karpenterNode("worker")
		web := service("web", w.address("web", "", instance.ID))
		change(web)
		w.add(worker)
		w.addService(web)
	}
	runTroubles(t, map[string]trouble{
		"no quota":        {want: "fail quota: the vCPU quota has 0 of 0 free | raise", rack: func(c *rack.Config) { c.Quota.CPUs = 0 }},
		"little memory":   {want: "warn quota: memory quota has only 92 GiB of 8 TiB | raise", rack: func(c *rack.Config) { c.OtherUsage.Memory = 8100 * rack.GiB }},
		"unread quota":    {want: "fail quota: status 500 | Try again", prepare: func(w *world) { w.must(w.Rack.Inject(rack.Fault{Operation: "utilization_view", Status: 500})) }},
		"no image":        {want: "fail images: has an image | Upload", rack: func(c *rack.Config) { c.Images = nil }},
		"hidden images":   {want: "fail images: needs the viewer role | viewer role", rack: withRoles(rack.Roles{Project: rack.Collaborator})},
		"no subnet":       {want: "fail subnets: has no subnet | Add a subnet", rack: func(c *rack.Config) { c.Subnets = nil }},
		"no default pool": {want: "fail pools: no default IPv4 pool | link", rack: func(c *rack.Config) { c.Pools[0].Default = false }},
		"a subnet almost full": {want: "warn subnets: room for only 8 more nodes | Add a subnet", rack: func(c *rack.Config) {
			c.Subnets[0].IPv4, c.FixedNodes = "172.30.0.0/26", []rack.FixedNode{{Name: "n", Count: 50}}
		}},
		"a NodeClass's subnet is full, though another is not": {
			want: "fail subnets: subnets of OxideNodeClass default | Add a subnet",
			rack: func(c *rack.Config) {
				c.Subnets = append(c.Subnets, rack.Subnet{ID: "00000000-0000-4000-8000-000000000001", Name: "tiny", IPv4: "10.0.0.0/26"})
				c.FixedNodes = []rack.FixedNode{{Name: "n", Count: 58, Subnet: "tiny"}}
			},
			prepare: func(w *world) {
				class := nodeClass("default")
				class.Status.Subnets = []v1alpha1.ResolvedSubnet{{ID: "00000000-0000-4000-8000-000000000001"}}
				w.add(class)
			},
		},
		"nodes cut off from each other": {want: "warn firewall: reach each other | allow-internal-inbound", prepare: func(w *world) { w.must(w.Rack.SetFirewall("default", []rack.FirewallRule{})) }},
		"a closed port":                 {want: `fail firewall: Service shop/web gets no traffic | "ports":["443"]`, prepare: func(w *world) { serve(w, func(*corev1.Service) {}) }},
		"SSH exposed": {want: "warn firewall: allow-ssh | Limit", prepare: func(w *world) {
			w.addRule("https", "", "443")
			serve(w, func(*corev1.Service) {})
		}},
		"a rule wider than the source ranges": {want: "warn firewall: does not enforce loadBalancerSourceRanges | those ranges", prepare: func(w *world) {
			w.addRule("https", "", "443")
			serve(w, func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} })
		}},
	})
}

func TestCheckFindsTroubleInTheDistribution(t *testing.T) {
	const clean = `"server","--disable-cloud-controller","--disable","traefik,servicelb"`
	server := func(distribution, args string) func(*world) {
		return func(w *world) { w.server(distribution, "["+args+"]") }
	}
	runTroubles(t, map[string]trouble{
		"a kubelet with no cloud provider": {want: "fail cloud-provider: 1 Node registered without | --cloud-provider=external", prepare: func(w *world) { w.add(node("old", "")) }},
		"a Node that K3s claimed": {want: "fail cloud-provider: registered without | Replace servers instead", prepare: func(w *world) {
			n := node("old", "k3s://old")
			n.Status.NodeInfo.KubeletVersion = "v1.34.3+k3s1"
			w.add(n)
		}},
		"a Node that the CCM leaves tainted": {want: "fail cloud-provider: not initialised by the CCM: new | log", prepare: func(w *world) {
			n := node("new", "")
			n.Spec.Taints = []corev1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
			w.add(n)
			w.install(w.Rack.Token(), provider(), ccm())
		}},
		"a Node in another project":          {want: "warn cloud-provider: no instance in project demo: away | one project", prepare: func(w *world) { w.add(w.fixedNode(rack.InstanceSpec{Name: "away", Project: "other"})) }},
		"a Node of another cloud":            {want: "warn cloud-provider: leaves alone: metal | ", prepare: func(w *world) { w.add(node("metal", "metal3://x")) }},
		"K3s as it comes":                    {want: "fail built-ins: K3s runs its own cloud controller | /etc/rancher/k3s/config.yaml", prepare: server("k3s", `"server"`)},
		"K3s with ServiceLB":                 {want: "fail built-ins: runs ServiceLB | Add `servicelb`", prepare: server("k3s", `"server","--disable-cloud-controller","true"`)},
		"K3s prepared":                       {want: "ok built-ins: runs no cloud controller", prepare: server("k3s", clean)},
		"RKE2 as it comes":                   {want: "fail built-ins: RKE2 runs its own | /etc/rancher/rke2/", prepare: server("rke2", `"server","--disable-cloud-controller","false"`)},
		"RKE2 with ServiceLB":                {want: "fail built-ins: runs ServiceLB | Remove `enable-servicelb`", prepare: server("rke2", `"server","--cloud-provider-name","external","--enable-servicelb"`)},
		"RKE2 prepared":                      {want: "ok service-proxy: iptables mode", prepare: server("rke2", `"server","--cloud-provider-name=external","--disable-cloud-controller","true"`)},
		"RKE2 with only the provider's name": {want: "fail built-ins: RKE2 runs its own cloud controller | disable-cloud-controller: true", prepare: server("rke2", `"server","--cloud-provider-name","external"`)},
		"Talos, perhaps under Omni": {want: "skip omni: deletes NotReady nodes of NodePool bare:", prepare: func(w *world) {
			annotated, byConfig := nodePool("annotated"), w.talosNode()
			annotated.Spec.Template.Annotations = map[string]string{"omni.sidero.dev/node-audit-skip": ""}
			byConfig.Labels["karpenter.sh/nodepool"], byConfig.Annotations = "by-config", annotated.Spec.Template.Annotations
			w.add(byConfig, nodeClass("default"), annotated, nodePool("bare"), nodePool("by-config"))
		}},
		"IPVS in K3s":  {want: "fail service-proxy: IPVS | nftables", prepare: server("k3s", clean+`,"--kube-proxy-arg","proxy-mode=ipvs"`)},
		"IPVS by flag": {want: "fail service-proxy: IPVS | nftables", prepare: func(w *world) { w.add(daemonSet("kube-proxy", "--proxy-mode", "ipvs")) }},
		"IPVS by config": {want: "fail service-proxy: IPVS | nftables", prepare: func(w *world) {
			w.add(daemonSet("kube-proxy"), configMap("kube-system", "kube-proxy", map[string]string{"config.conf": "kind: KubeProxyConfiguration\nmode: ipvs\n"}))
		}},
		"Cilium as the proxy": {want: "warn service-proxy: Cilium replaces kube-proxy | from outside", prepare: func(w *world) {
			w.add(daemonSet("cilium"), configMap("kube-system", "cilium-config", map[string]string{"kube-proxy-replacement": "true"}))
		}},
	})
}

func TestCheckFindsTroubleInTheInstallation(t *testing.T) {
	differ := func(variable string) func(*world) {
		return func(w *world) { w.install(w.Rack.Token(), provider(variable, "a"), ccm()) }
	}
	runTroubles(t, map[string]trouble{
		"no CCM":          {want: "fail controllers: without the CCM | Install", prepare: func(w *world) { w.add(credentials(testHost, "demo", w.Rack.Token()), provider()) }},
		"no Secret":       {want: "fail controllers: needs the Secret oxide-credentials | kubectl oxide values -n kube-system", prepare: func(w *world) { w.add(ccm()) }},
		"two zones":       {want: "fail agreement: zone is a, but the CCM's is sim | oxide.zone", prepare: differ("OXIDE_ZONE")},
		"two regions":     {want: "fail agreement: region is a | oxide.region", prepare: differ("OXIDE_REGION")},
		"two cluster IDs": {want: "fail agreement: cluster ID is a, but the CCM's is our-cluster | oxide.clusterID", prepare: differ("OXIDE_CLUSTER_ID")},
		"no ready pod": {want: "fail controllers: has no ready pod | describe pods", prepare: func(w *world) {
			down := ccm()
			down.Status.ReadyReplicas = 0
			w.install(w.Rack.Token(), provider(), down)
		}},
		"a CCM that Pod Security refuses": {want: "fail controllers: has no ready pod | namespace kube-system pod-security.kubernetes.io/enforce=privileged", prepare: func(w *world) {
			refused := ccm()
			refused.Status = appsv1.DeploymentStatus{Conditions: []appsv1.DeploymentCondition{{
				Type: appsv1.DeploymentReplicaFailure, Message: `pods "ccm" is forbidden: violates PodSecurity "baseline:latest": host namespaces (hostNetwork=true)`,
			}}}
			w.install(w.Rack.Token(), provider(), refused)
		}},
		"a CCM with no way to the API server": {want: "fail controllers: has no ready pod | apiServer to localhost:7445", prepare: func(w *world) {
			down := ccm()
			down.Status.ReadyReplicas, down.Spec.Template.Spec.HostNetwork = 0, true
			w.add(w.talosNode())
			w.install(w.Rack.Token(), provider(), down)
		}},
		"a Node in another zone than its claim": {want: "fail agreement: is a on NodeClaim worker, but the CCM set b | oxide.zone", prepare: func(w *world) {
			claim, worker, _ := w.karpenterNode("worker")
			claim.Labels[corev1.LabelTopologyZone], worker.Labels[corev1.LabelTopologyZone] = "a", "b"
			w.add(claim, worker)
		}},
		"a restored cluster": {want: "fail agreement: Node worker under the ID earlier | oxide.clusterID to earlier", prepare: func(w *world) {
			w.add(node("worker", ownership.ProviderID(w.machine("earlier", "worker").ID)))
		}},
		"a NodeClass that is not ready": {want: "fail node-classes: ImageReady: no image matches | describe oxidenodeclass", prepare: func(w *world) {
			class := nodeClass("default")
			class.Status.Conditions = []status.Condition{{Type: "Ready", Status: "False"}, {Type: "ImageReady", Status: "False", Message: "no image matches"}}
			w.add(class)
		}},
		"a NodePool with no NodeClass": {want: "fail node-classes: does not exist | nodeClassRef", prepare: func(w *world) { w.add(nodePool("default")) }},
		"an undeclared startup taint": {want: "warn node-classes: lacks Cilium's startup taint | node.cilium.io/agent-not-ready", prepare: func(w *world) {
			w.add(nodePool("default"), nodeClass("default"), daemonSet("cilium"))
		}},
		"a CNI that the taint for nominated pods would keep off": {want: "warn node-classes: cannot be kept for the pods | DaemonSet kube-system/cni", prepare: func(w *world) {
			cni := daemonSet("cni")
			cni.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists}}
			w.add(nodePool("default"), nodeClass("default"), cni)
			w.install(w.Rack.Token(), provider(), ccm())
		}},
		"a mistyped annotation": {want: "fail services: k8s.oxide/keep-ip | Correct", prepare: func(w *world) {
			web := service("web")
			web.Annotations["k8s.oxide/keep-ip"] = "true"
			w.add(web)
		}},
	})
}

func TestADaemonSetInAServicesWayIsNamed(t *testing.T) {
	const named = "DaemonSet kube-system/ingress has the host port 443/TCP on 3 nodes"
	type pair struct {
		*appsv1.DaemonSet
		service *corev1.Service
		port    *corev1.ContainerPort
	}
	for name, test := range map[string]struct {
		change   func(pair)
		inTheWay bool
	}{
		"a host port": {func(pair) {}, true},
		"the host's network": {func(p pair) {
			p.Spec.Template.Spec.HostNetwork, *p.port = true, corev1.ContainerPort{ContainerPort: 443}
		}, true},
		"like labels, elsewhere":      {func(p pair) { p.service.Spec.Selector = p.Spec.Template.Labels }, true},
		"the Service's own pods":      {func(p pair) { p.service.Namespace, p.service.Spec.Selector = p.Namespace, p.Spec.Template.Labels }, false},
		"a port of the pod alone":     {func(p pair) { *p.port = corev1.ContainerPort{ContainerPort: 443} }, false},
		"another protocol":            {func(p pair) { p.port.Protocol = corev1.ProtocolUDP }, false},
		"loopback":                    {func(p pair) { p.port.HostIP = "127.0.0.1" }, false},
		"link-local":                  {func(p pair) { p.port.HostIP = "169.254.20.10" }, false},
		"a routed address":            {func(p pair) { annotatedWith(p.service, servicespec.Type, "Routed") }, false},
		"no node to run on":           {func(p pair) { p.Status.DesiredNumberScheduled = 0 }, false},
		"a Service that found a node": {func(p pair) { p.service.Status.Conditions[0].Status = metav1.ConditionTrue }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w, ingress, web := newWorld(t), daemonSet("ingress"), service("web")
			ports := []corev1.ContainerPort{{ContainerPort: 8443, HostPort: 443}}
			ingress.Spec.Template.Labels, ingress.Spec.Template.Spec.Containers[0].Ports = map[string]string{"app": "ingress"}, ports
			ingress.Status.DesiredNumberScheduled = 3
			web.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Status: metav1.ConditionFalse, Message: "0/3 nodes can serve"}}
			test.change(pair{ingress, web, &ports[0]})
			w.add(ingress)
			w.addService(web)
			check, status := w.run("check"), w.run("status")
			if strings.Contains(check.stdout, named) != test.inTheWay || (check.code == exitCheckFailed) != test.inTheWay || strings.Contains(status.stdout, named) != test.inTheWay {
				t.Errorf("got:\n%s%s", check.stdout, status.stdout)
			}
		})
	}
}
