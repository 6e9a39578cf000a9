package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// routedAddress is address for an external subnet, which it returns in the form that service takes.
func (w *world) routedAddress(name, description, holderID string) oxide.FloatingIP {
	w.t.Helper()
	subnet, err := w.Client.ExternalSubnetCreate(w.t.Context(), oxide.ExternalSubnetCreate{
		Name: name, Description: description, PrefixLength: 32, Pool: oxide.PoolSelector{Version: oxide.IPv4},
	})
	if err == nil && holderID != "" {
		_, err = w.Client.ExternalSubnetAttach(w.t.Context(), subnet.ID, holderID)
	}
	w.must(err)
	return oxide.FloatingIP{IP: subnet.Subnet.Addr()}
}

func annotatedWith(s *corev1.Service, key servicespec.Annotation, value string) *corev1.Service {
	s.Annotations[string(key)] = value
	return s
}

func ccmWithFlags(args ...string) *appsv1.Deployment {
	d := ccm()
	d.Spec.Template.Spec.Containers[0].Args = args
	return d
}

func TestTeardownTreatsEveryKindOfAddressAlike(t *testing.T) {
	for kind, allocate := range map[string]func(*world, string, string, string) oxide.FloatingIP{
		"floating-ip": (*world).address, "external-subnet": (*world).routedAddress,
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			own := func(name string, index int) string {
				return servicespec.WithIndex(markOf(clusterID, ownership.Service, name), index).String()
			}
			shared := func(id, key string) string { return servicespec.SharedMark(id, "shop", key).String() }
			sharer := func(name, key string, ip oxide.FloatingIP) *corev1.Service {
				return annotatedWith(service(name, ip), servicespec.SharedAddress, key)
			}
			dns, mail := allocate(w, "dns", shared(clusterID, "dns"), ""), allocate(w, "mail", shared(clusterID, "mail"), "")
			for _, s := range []*corev1.Service{
				service("web", allocate(w, "web-1", own("web", 0), ""), allocate(w, "web-2", own("web", 1), "")),
				sharer("dns-tcp", "dns", dns), sharer("dns-udp", "dns", dns),
				sharer("imap", "mail", mail), annotatedWith(sharer("smtp", "mail", mail), servicespec.KeepFloatingIP, "true"),
				service("borrower", allocate(w, "www", "", "")),
			} {
				w.addService(s)
			}
			allocate(w, "theirs", shared("another-cluster", "dns"), "")
			companion := service("web-oxide-1")
			companion.Labels[servicespec.CompanionOf], companion.Spec.LoadBalancerClass = "web", new(servicespec.CompanionClass)
			w.add(companion)

			o := w.run("teardown", "--yes").want(exitOK, "To delete: 6 Services, 1 companion, 3 addresses", "To stay: 2 addresses",
				"the Services in shop that share dns", "kept by k8s.oxide/keep-floating-ip", "borrowed by Service shop/borrower")
			if strings.Contains(o.stdout, "not in the cluster") || !slices.Contains(w.kubeWrites, "delete web-oxide-1") {
				t.Errorf("wrote %v, after:\n%s", w.kubeWrites, o.stdout)
			}
			if got, want := w.Rack.Leftovers(), []string{kind + " mail", kind + " theirs", kind + " www"}; !slices.Equal(got, want) {
				t.Errorf("left %v, want %v", got, want)
			}
		})
	}
}

func TestARoutedAddressInUseNeedsForce(t *testing.T) {
	w := newWorld(t)
	holder, err := w.Rack.AddInstance(rack.InstanceSpec{Name: "control"})
	w.must(err)
	w.routedAddress("web", markOf("gone", ownership.Service, "web").String(), holder.ID)
	w.run("teardown", "--list").want(exitOK, "gone 0 0 0 1")
	w.run("teardown", "--cluster-id", "gone", "--yes").want(exitRefused, "(routed) on control", "pass --force")
	w.run("teardown", "--cluster-id", "gone", "--yes", "--force").want(exitOK)
	if left := slices.Concat(w.Rack.Leftovers(), w.Rack.Tampered()); len(left) > 0 {
		t.Errorf("left or touched %v", left)
	}
}

func TestAnAddressWhoseBorrowerIsGoneIsListedAndStays(t *testing.T) {
	w := newWorld(t)
	control := w.fixedNode(rack.InstanceSpec{Name: "control"})
	lent, err := w.Rack.AddExternalSubnet(rack.ExternalSubnetSpec{Name: "www", Instance: "control"})
	w.must(err)
	control.Annotations[ownership.BorrowedPrefix+lent.ID] = "shop/web"
	w.add(control)
	w.run("teardown", "--yes").want(exitOK, "To stay: 1 address", "on control borrowed by Service shop/web, which is gone")
}

func TestTeardownSaysAtOnceWhatItWaitsFor(t *testing.T) {
	l := newLiving(t)
	pinned := pod("job", "worker")
	pinned.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	l.add(pinned)
	looks := 0
	l.between = func() {
		if looks++; looks == 1 {
			l.runCCM()
		} else {
			l.runControllers()
		}
	}
	o := l.run("teardown", "--yes").want(exitOK, "Service shop/web has the finalizer",
		"NodeClaim worker cannot be drained: pod shop/job is held by its annotation karpenter.sh/do-not-disrupt. Remove that, or pass --skip-drain")
	if strings.Contains(o.stderr, "goes ") {
		t.Errorf("named what only follows:\n%s", o.stderr)
	}
}

func TestCheckFindsTroubleWithAddresses(t *testing.T) {
	noSubnetPool := func(c *rack.Config) { c.SubnetPools = nil }
	install := func(args ...string) func(*world) {
		return func(w *world) { w.install(w.Rack.Token(), provider(), ccmWithFlags(args...)) }
	}
	asks := func(key servicespec.Annotation, value string) func(*world) {
		return func(w *world) { w.add(annotatedWith(service("web"), key, value)) }
	}
	cilium := func(then func(*world)) func(*world) {
		return func(w *world) {
			w.add(daemonSet("cilium"), configMap("kube-system", "cilium-config", map[string]string{"kube-proxy-replacement": "true"}))
			then(w)
		}
	}
	closed := func(w *world) {
		install("--firewall-mode=Frontend")(w)
		w.addService(service("web", w.routedAddress("web", "", w.machine(clusterID, "worker").ID)))
	}
	saying := func(s *corev1.Service, status metav1.ConditionStatus, message string) *corev1.Service {
		s.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Status: status, Message: message}}
		return s
	}
	runTroubles(t, map[string]trouble{
		"a Service with no node": {want: "warn services: shop/web: 0/1 nodes can serve | the Service's Events", prepare: func(w *world) {
			w.addService(saying(service("web"), metav1.ConditionFalse, "0/1 nodes can serve"))
		}},
		"a port that the CCM has closed": {want: "warn services: but ports [6443/TCP] are closed | Do as the message says", prepare: func(w *world) {
			web := service("web", w.address("web", "", w.machine(clusterID, "worker").ID))
			web.Spec.Ports = append(web.Spec.Ports, corev1.ServicePort{Port: 6443})
			w.addRule("https", "", "443")
			closed := servicespec.PortsClosed([]servicespec.Port{servicespec.NewPort(6443, "")})
			w.addService(saying(web, metav1.ConditionTrue, "served by node worker, but "+closed+": it is reserved"))
		}},
		"routed SSH beside a floating IP": {want: "warn firewall: reach instance | k8s.oxide/node-selector", prepare: func(w *world) {
			holder := w.machine(clusterID, "worker").ID
			git := service("git", w.routedAddress("git", "", holder))
			git.Spec.Ports[0].Port = 22
			w.address("other", "", holder)
			w.addService(git)
		}},

		"no subnet pool, and no need": {want: "skip subnet-pools: only routed addresses need", rack: noSubnetPool},
		"routed by default":           {want: "fail subnet-pools: default address type is Routed, but the silo has no default IPv4 | /32", rack: noSubnetPool, prepare: install("--default-address-type=Routed")},
		"routed by annotation":        {want: "fail subnet-pools: Service shop/web wants a routed address | to FloatingIP", rack: noSubnetPool, prepare: asks(servicespec.Type, "Routed")},
		"routed, with its pool":       {want: "ok subnet-pools: 1 subnet pool for routed addresses: default", prepare: asks(servicespec.Type, "Routed")},
		"a pool that is not linked":   {want: "fail subnet-pools: no subnet pool edge | pools are: default", prepare: asks(servicespec.SubnetPool, "edge")},
		"subnet pools that may not be listed": {
			want: "fail subnet-pools: needs the viewer role | viewer role", rack: withRoles(rack.Roles{Project: rack.Collaborator}), prepare: asks(servicespec.Type, "Routed"),
		},

		"Cilium with the private IP in the status": {want: "fail service-proxy: cuts a node off | privateAddress: Companion", prepare: cilium(install())},
		"Cilium with companions":                   {want: "warn service-proxy: has not been tried | from outside", prepare: cilium(install("--private-address=Companion"))},
		"Cilium with a CCM outside the cluster": {want: "fail service-proxy: cuts a node off | --private-address=Companion", prepare: cilium(func(w *world) {
			holder, web := w.fixedNode(rack.InstanceSpec{Name: "holder"}), service("web")
			holder.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "172.30.0.5"}}
			web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "172.30.0.5"}}
			w.add(holder)
			w.addService(web)
		})},
		"kube-router's proxy": {want: "fail service-proxy: kube-router's service proxy | --run-service-proxy=false", prepare: func(w *world) {
			w.add(daemonSet("kube-router", "--run-service-proxy", "--run-router"), daemonSet("kube-proxy"))
		}},
		"kube-router without its proxy": {want: "ok service-proxy: iptables mode", prepare: func(w *world) {
			w.add(daemonSet("kube-router", "--run-service-proxy=false"), daemonSet("kube-proxy"))
		}},

		"a rule that the CCM has not written": {want: "fail firewall: No firewall rule of VPC default lets traffic in | The CCM has not written its rule", prepare: closed},
		"a rule that denies": {want: "fail firewall: denies ports | Remove or narrow", prepare: func(w *world) {
			closed(w)
			w.addRule("no-https", "", "443")
			rules, err := w.Client.VPCFirewallRulesView(w.ctx, "default")
			w.must(err)
			rules[len(rules)-1].Action, rules[len(rules)-1].Priority = oxide.Deny, 0
			_, err = w.Client.VPCFirewallRulesUpdate(w.ctx, "default", rules)
			w.must(err)
		}},
		"another cluster's address under the same key": {want: "ok agreement: marks agree", prepare: func(w *world) {
			w.address("dns", servicespec.SharedMark("another-cluster", "shop", "dns").String(), "")
			asks(servicespec.SharedAddress, "dns")(w)
		}},
	})
}

func TestCheckCountsTheSwitchEntriesThatTheRackHas(t *testing.T) {
	w := newWorld(t)
	control, instance := w.fixedNode(rack.InstanceSpec{Name: "control", EphemeralIP: true}), w.machine(clusterID, "booting")
	fixed, _ := w.Rack.Instance("control")
	floating := w.address("web", "", fixed.ID)
	control.Status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeExternalIP, Address: fixed.EphemeralIPs[0].String()}, {Type: corev1.NodeExternalIP, Address: floating.IP.String()},
	}
	w.add(control, w.fixedNode(rack.InstanceSpec{Name: "stopped", Stopped: true}))
	w.address("free", "", "")
	w.routedAddress("dns", "", instance.ID)
	if got := w.Rack.State().Switch.Wanted; got != (rack.SwitchEntries{NATv4: 4, SubnetsV4: 1}) {
		t.Fatalf("the rack has %+v", got)
	}
	w.machine("another-cluster", "theirs")
	w.run("check").want(exitOK, "the cluster uses 4 of the rack's 1024 IPv4 NAT entries and 1 of the rack's 512 routes for IPv4 subnets")

	attach := func(instances int) {
		for range instances {
			holder, err := w.Rack.AddInstance(rack.InstanceSpec{Name: fmt.Sprint("edge-", len(w.Rack.State().Instances))})
			w.must(err)
			for i := range 32 {
				_, err = w.Rack.AddFloatingIP(rack.Address{Name: fmt.Sprint(holder.Name, "-", i), Instance: holder.ID})
				w.must(err)
			}
		}
	}
	attach(24)
	w.run("check").want(exitOK, "WARN switch the project uses 797 of the rack's 1024 IPv4 NAT entries, and the cluster 4 of those")
	attach(7)
	w.run("check").want(exitCheckFailed, "FAIL switch the project needs 1028 of")
}
