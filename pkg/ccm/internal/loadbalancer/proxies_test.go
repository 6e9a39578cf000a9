package loadbalancer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func (w *world) hasAWay(name string, port int32) func() error {
	return func() error {
		return want("the way is closed", strings.Contains(w.way(name, w.externals(name)[0], port), "closed"), false)
	}
}

func TestAProxyComesAndGoesOnTheSameAddressAndHolder(t *testing.T) {
	eachKind(t, func(w *world) {
		k := w.runProxies("c")
		w.reach("web", 80, 1, ports(80, 443))
		w.addNodes("a", "b")
		before := w.externals("web")
		w.editService("web", overHTTP)
		w.throughout(20*time.Second, w.hasAWay("web", 80))
		w.settleProxy("web", "2 of 2 pods", "proxy", "proxy")

		k.secrets.Store("other", true)
		w.editService("web", withTLS("443", "other"))
		w.wait(time.Second)
		w.throughout(20*time.Second, func() error {
			return errors.Join(w.hasAWay("web", 80)(), want("443 lacks TLS", w.way("web", before[0], 443) == "proxy", false))
		})
		w.settleProxy("web", "Serving", "proxy", "TLS")
		writes := w.proxyWrites()
		w.wantNoWrites(10*time.Minute, w.restart)
		w.must(want("writes to Kubernetes", w.proxyWrites()-writes, 0))

		w.editService("web", unproxied)
		w.throughout(20*time.Second, w.hasAWay("web", 80))
		w.settleProxy("web", "", "pods", "pods")
		w.must(errors.Join(want("the address", w.externals("web"), before), w.noProxyIsLeft()))
		w.wantNoEvent("Warning", "Proxy")
	}, withProxies)
}

func TestAnAddressMovesToTheProxyBeforeThatTakesOver(t *testing.T) {
	eachKind(t, func(w *world) {
		k := w.runProxies("a", "b", "c")
		w.reach("web", 80, 1)
		holder := w.holders("web")[0]
		k.full.Store(holder, true)
		w.editService("web", overHTTP)
		w.throughout(20*time.Second, w.hasAWay("web", 80))
		w.settleProxy("web", "Serving", "proxy")
		w.must(want("it has stayed", w.holders("web")[0] == holder, false))
	}, withProxies)
}

func TestANewServiceIsNeverServedWithoutItsProxy(t *testing.T) {
	eachKind(t, func(w *world) {
		k := w.runProxies("a")
		k.full.Store("a", true)
		w.addService("web", 80, annotated(servicespec.ProxyProtocol, "2"))
		w.wait(time.Minute)
		w.must(errors.Join(want("addresses", w.ips("web"), nil), want("the reason", w.condition("web").Reason, servicespec.ReasonProxyStarting)))
		k.full.Clear()
		w.settleProxy("web", "1 of 2 pods", "proxy")
		k.full.Store("a", true)
		w.evict("a")
		w.wait(time.Minute)
		w.restart()
		w.throughout(10*time.Second, w.ways("web", "closed"))
		w.deleteService("web")
		w.within(5*time.Second, w.noProxyIsLeft)
		w.wantEmptyRack()
	}, withProxies)
}

func TestAMistakeClosesOnlyThePortsThatAskForTLS(t *testing.T) {
	udp := func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: 53, Protocol: corev1.ProtocolUDP})
	}
	for name, c := range map[string]struct {
		edits []serviceEdit
		says  string
	}{
		"a missing Secret":  {[]serviceEdit{withTLS("443", "absent")}, "Secret absent does not exist: put tls.crt"},
		"no Secret":         {[]serviceEdit{withTLS("443", "")}, "name its Secret in k8s.oxide/tls-secret"},
		"a missing port":    {[]serviceEdit{withTLS("443,444", "site")}, `no TCP port "444"`},
		"a malformed value": {[]serviceEdit{withTLS("443", "site"), annotated(servicespec.IdleTimeout, "60")}, "with a unit"},
		"a UDP port":        {[]serviceEdit{withTLS("443", "site"), udp}, "53/UDP cannot be proxied"},
	} {
		for _, before := range []serviceEdit{unproxied, overHTTP} {
			t.Run(name, func(t *testing.T) {
				run(t, func(w *world) {
					w.runProxies("a", "b")
					w.addService("web", 80, ports(80, 443), before)
					w.wait(20 * time.Second)
					w.editService("web", c.edits...)
					w.throughout(3*time.Second, w.hasAWay("web", 80))
					for range 2 {
						w.throughout(40*time.Second, func() error {
							return errors.Join(w.hasAWay("web", 80)(), want("443", w.way("web", w.externals("web")[0], 443), "closed"))
						})
						w.wantEvent("web Warning", c.says)
						w.must(want(w.proxyCondition("web"), strings.Contains(w.proxyCondition("web"), c.says), true))
						w.restart()
					}
					w.editService("web", ports(80, 443), unproxied, withTLS("443", "site"))
					w.settleProxy("web", "Serving", "proxy", "TLS")
				}, withProxies)
			})
		}
	}
}

func TestAProxyThatServesOutlastsMistakes(t *testing.T) {
	run(t, func(w *world) {
		k := w.runProxies("a", "b")
		w.addService("web", 443, withTLS("443", "site"), annotated(servicespec.IdleTimeout, "7s"))
		w.settleProxy("web", "Serving", "TLS")
		for _, c := range []struct {
			says   string
			change func()
		}{
			{"Secret site has no usable tls.crt and tls.key", func() {
				k.complain(w.proxyPods()[0], "Liveness probe failed: Secret site has no usable tls.crt and tls.key\n")
			}},
			{"Serving", func() { w.wait(7 * time.Minute) }},
			{"Secret absent does not exist", func() { w.editService("web", withTLS("443", "absent")) }},
			{"is not known", func() { w.editService("web", unproxied, annotated("k8s.oxide/tls-port", "443")) }},
			{"add it to proxy.namespaces", func() {
				w.editService("web", func(s *corev1.Service) { s.Annotations = nil }, withTLS("443", "site"))
				w.settings.Proxies.Namespaces = nil
			}},
		} {
			w.stop()
			c.change()
			w.start()
			w.throughout(40*time.Second, w.ways("web", "TLS"))
			w.settleProxy("web", c.says, "TLS")
			w.must(want("the timeout is kept", strings.Contains(w.proxyConfig(w.deployments()[0].Name)["20443-web.cfg"], "timeout client 7000"), true))
		}
		w.must(w.rack.PowerOff(w.holders("web")[0]))
		w.within(10*time.Second, w.ways("web", "TLS"))
	}, withProxies)
}

func TestARenumberedPortIsNotServedWithoutItsTLS(t *testing.T) {
	eachKind(t, func(w *world) {
		w.runProxies("a", "b")
		w.addService("web", 443, withTLS("443", "site"))
		w.settleProxy("web", "Serving", "TLS")
		w.editService("web", ports(8443))
		for range 2 {
			w.wait(time.Second)
			w.throughout(time.Minute, w.ways("web", "closed"))
			w.settleProxy("web", `no TCP port "443"`, "closed")
			w.restart()
		}
		w.editService("web", withTLS("8443", "site"))
		w.settleProxy("web", "Serving", "TLS")
	}, withProxies)
}

// kubectl replace takes the finalizer off, and it can be a while until that is put back.
func TestAProxyOutlastsTheLossOfAFinalizer(t *testing.T) {
	for _, names := range [][]string{{"one"}, {"one", "two"}} {
		run(t, func(w *world) {
			w.runProxies("a", "b")
			for i, name := range names {
				w.addService(name, 443+int32(i), withTLS(fmt.Sprint(443+i), "site"), sharing("key"))
				w.settleProxy(name, "Serving", "TLS")
			}
			pod, finalizers := w.proxyPods()[0].UID, w.service("one").Finalizers
			w.locked(func() { w.refuseStatus = true })
			w.editService("one", func(s *corev1.Service) { s.Finalizers = nil })
			w.throughout(time.Minute, w.ways("one", "TLS"))
			w.locked(func() { w.refuseStatus = false })
			w.throughout(time.Minute, w.ways("one", "TLS"))
			w.must(errors.Join(want("the first pod", w.proxyPods()[0].UID, pod), want("finalizers", w.service("one").Finalizers, finalizers)))
		}, withProxies)
	}
}

func TestAServiceIsServedAsBeforeWhileItsCompanionIsRefused(t *testing.T) {
	run(t, func(w *world) {
		w.runProxies("a", "b")
		w.reach("web", 80, 1)
		w.locked(func() { w.refuseCompanions = true })
		w.editService("web", overHTTP)
		w.addService("new", 8080, overHTTP)
		w.throughout(time.Minute, w.ways("web", "pods"))
		w.settleProxy("web", "waiting for a companion", "pods")
		w.settleProxy("new", "waiting for a companion", "closed")
		w.wantEvent("web Warning CompanionUnavailable", "ResourceQuota")
		w.locked(func() { w.refuseCompanions = false })
		w.settleProxy("web", "Serving", "proxy")
		w.settleProxy("new", "Serving", "proxy")
	}, withProxies)
}

func TestPort80IsServedWhilePort443AwaitsItsCertificate(t *testing.T) {
	run(t, func(w *world) {
		k := w.runProxies("a", "b")
		w.addService("web", 80, ports(80, 443), withTLS("443", "issued"))
		w.wait(20 * time.Second)
		w.settleProxy("web", "Secret issued does not exist", "proxy", "closed")
		k.secrets.Store("issued", true)
		w.throughout(10*time.Second, w.hasAWay("web", 80))
		w.settleProxy("web", "Serving", "proxy", "TLS")
	}, withProxies)
}

func TestNothingIsAskedOfANamespaceThatIsNotOptedIn(t *testing.T) {
	run(t, func(w *world) {
		w.runProxies("a")
		w.reach("web", 80, 1, ports(80, 443))
		w.editService("web", withTLS("443", "site"))
		w.addService("new", 8080, overHTTP)
		w.settleProxy("web", "namespace default may not have one: add it to proxy.namespaces", "pods", "closed")
		w.wantEvent("new Warning", "proxy.namespaces")
		w.must(errors.Join(want("addresses", len(w.allExternals()), 1), w.noProxyIsLeft()))
		for _, action := range w.kube.Actions() {
			watch, isWatch := action.(clienttesting.WatchAction)
			if isWatch && watch.GetWatchRestrictions().Labels.String() == servicespec.ProxyLabel {
				w.t.Error("watches", action.GetResource())
			}
		}
	})
}

func TestARefusalToMakeTheProxyIsReported(t *testing.T) {
	run(t, func(w *world) {
		w.stop()
		w.kube.PrependReactor("create", "deployments", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no role"))
		})
		w.start()
		w.runProxies("a")
		w.reach("web", 80, 1)
		w.editService("web", overHTTP)
		w.settleProxy("web", "no role; if a role is missing, upgrade", "pods")
		w.wantEvent("web Warning", servicespec.ReasonProxyUnavailable)
	}, withProxies)
}

func TestSharersHaveOneProxyOrNone(t *testing.T) {
	eachKind(t, func(w *world) {
		w.runProxies("a", "b")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 10080, 1, sharing("key"))
		for _, turn := range []struct {
			edit          serviceEdit
			before, after string
			says          string
		}{{overHTTP, "pods", "proxy", "Serving"}, {unproxied, "proxy", "pods", ""}} {
			w.editService("one", turn.edit)
			w.throughout(30*time.Second, func() error { return errors.Join(w.ways("one", turn.before)(), w.ways("two", turn.before)()) })
			w.settleProxy("one", "only one asks for a proxy", turn.before)
			w.editService("two", turn.edit)
			w.settleProxy("one", turn.says, turn.after)
			w.settleProxy("two", turn.says, turn.after)
			w.must(want("proxies", len(w.deployments()), strings.Count(turn.after, "proxy")))
		}
		w.wantEvent("two Warning", "give the proxy's annotations to both")
	}, withProxies)
}

func TestSharersComeAndGoBehindAProxyThatStays(t *testing.T) {
	run(t, func(w *world) {
		w.runProxies("a", "b")
		w.addService("one", 80, overHTTP, sharing("key"))
		w.settleProxy("one", "Serving", "proxy")
		pods := w.proxyPods()
		w.addService("two", 10080, overHTTP, sharing("key"), local)
		w.addService("plain", 81, sharing("key"))
		w.throughout(10*time.Second, w.ways("one", "proxy"))
		w.settleProxy("two", "Serving", "proxy")
		w.must(want("addresses of the Service with no proxy", w.ips("plain"), nil))
		w.deleteService("one")
		w.throughout(10*time.Second, w.ways("two", "proxy"))
		d := w.deployments()[0]
		w.must(errors.Join(want("owners", len(d.OwnerReferences), 1), want("the first pod", w.proxyPods()[0].UID, pods[0].UID),
			want("the part of the first", w.proxyConfig(d.Name)["10080-one.cfg"], ""), want("the second keeps its port", w.listener(d.Name, "two", 10081), "proxy")))
	}, withProxies)
}

func TestEachOfSeveralAddressesHasAPod(t *testing.T) {
	eachKind(t, func(w *world) {
		w.runProxies("a", "b", "c", "d")
		w.addService("web", 443, withTLS("443", "site"), counting(3), annotated(servicespec.ProxyReplicas, "1"))
		w.settleProxy("web", "3 of 3 pods", "TLS")
		w.must(errors.Join(want("holders", slices.Sorted(slices.Values(w.holders("web"))), []string{"a", "b", "c"}),
			want("nodes that the pods need", *w.deployments()[0].Spec.Template.Spec.TopologySpreadConstraints[0].MinDomains, 3)))
		w.must(w.rack.PowerOff("b"))
		w.wait(15 * time.Second)
		w.settleProxy("web", "3 of 3 pods", "TLS")
	}, withProxies)
}

func TestProxiesOnOnePortFindANodeEach(t *testing.T) {
	run(t, func(w *world) {
		w.runProxies("a", "b", "c")
		for _, name := range []string{"one", "two", "three"} {
			w.addService(name, 443, withTLS("443", "site"))
		}
		for _, name := range []string{"one", "two", "three"} {
			w.settleProxy(name, "Serving", "TLS")
		}
	}, withProxies)
}

func TestAnAddressWaitsForThePodThatReplacesAnEvictedOne(t *testing.T) {
	eachKind(t, func(w *world) {
		k := w.runProxies("a", "b", "c")
		w.addService("web", 80, overHTTP)
		w.settleProxy("web", "2 of 2", "proxy")
		holder := w.holders("web")[0]
		for _, pod := range w.proxyPods() {
			w.must(want("the holder's pod goes last", pod.Annotations[corev1.PodDeletionCost] == "1", pod.Spec.NodeName == holder))
		}
		w.wantNoWrites(time.Minute, func() { w.evict(holder) })

		k.full.Store(holder, true)
		w.evict(holder)
		w.throughout(time.Minute, w.ways("web", "proxy"))
		w.must(want("it has stayed", w.holders("web")[0] == holder, false))
	}, withProxies)
}

func TestPodsThatDNSCannotNameAreListed(t *testing.T) {
	for name, c := range map[string]struct {
		edit serviceEdit
		pods int
	}{"no selector": {func(s *corev1.Service) { s.Spec.Selector = nil }, 2}, "too many for one answer": {overHTTP, 200}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.runProxies("a", "b")
				w.addService("web", 80, overHTTP, c.edit)
				w.settleProxy("web", "Serving", "proxy")
				headless, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).List(w.t.Context(), ofProxies)
				w.must(err)
				for _, service := range []string{"web", headless.Items[0].Name} {
					slice := &discoveryv1.EndpointSlice{
						ObjectMeta: metav1.ObjectMeta{Name: service, ResourceVersion: "1", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
						Ports:      []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
						Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{"10.0.1.1"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}}},
					}
					for i := range c.pods {
						slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.0.0.", i)}, NodeName: new("a")})
					}
					_, err := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(w.t.Context(), slice, metav1.CreateOptions{})
					w.must(err)
				}
				w.within(time.Second, func() error {
					return want("servers", strings.Count(w.proxyConfig(w.deployments()[0].Name)["10080-web.cfg"], ":8080\n"), c.pods)
				})
			}, withProxies)
		})
	}
}

func TestEditsOfAProxysObjectsAreUndone(t *testing.T) {
	run(t, func(w *world) {
		w.runProxies("a", "b")
		w.addService("web", 80, overHTTP, annotated(servicespec.ProxyResources, "cpu=1,limits.cpu=1500m"))
		w.settleProxy("web", "Serving", "proxy")
		d := w.deployments()[0]
		w.must(want("two threads", strings.Contains(w.proxyConfig(d.Name)["00-global.cfg"], "nbthread 2"), true))
		d.Spec.Replicas = new(int32(5))
		_, err := w.kube.AppsV1().Deployments(d.Namespace).Update(w.t.Context(), &d, metav1.UpdateOptions{})
		w.must(errors.Join(err, w.kube.CoreV1().ConfigMaps(d.Namespace).Delete(w.t.Context(), d.Name, metav1.DeleteOptions{})))
		w.editService("web", annotated(servicespec.ProxyResources, "cpu=1"))
		w.settleProxy("web", "2 of 2", "proxy")
		w.must(want("limits", len(w.deployments()[0].Spec.Template.Spec.Containers[0].Resources.Limits), 0))
	}, withProxies)
}

// Whatever befalls a Service and its nodes, a port that has asked for TLS for a while is never served without it. Once
// trouble stops, each Service is served as it last asked, from its first address, and nothing is left after they go.
func TestRandomHistoriesOfProxiesEndWell(t *testing.T) {
	nodes, services := []string{"a", "b", "c"}, []string{"floating", "routed", "shared", "sharer"}
	edits := []serviceEdit{
		unproxied, overHTTP, withTLS("https", "site"), withTLS("https", "absent"), withTLS("https,x", "site"),
		annotated(servicespec.IdleTimeout, "soon"), annotated(servicespec.ProxyReplicas, "3"), annotated(servicespec.BackendTLSSecret, "absent"),
	}
	https := func(port int32) serviceEdit {
		return func(s *corev1.Service) {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "https", Port: port})
		}
	}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run(t, func(w *world) {
				random, k := rand.New(rand.NewPCG(seed, 0)), w.runProxies(nodes...)
				w.reach("floating", 80, 1, https(443))
				w.reach("routed", 8080, 2, https(8443), routed, counting(2))
				w.reach("shared", 81, 1, https(443), sharing("key"))
				w.reach("sharer", 82, 1, ports(82, 83), sharing("key"))
				first := map[string][]string{}
				for _, service := range services {
					first[service] = w.ips(service)
				}
				for range 20 {
					node := nodes[random.IntN(len(nodes))]
					edit := func() { w.editService(services[random.IntN(len(services))], edits[random.IntN(len(edits))]) }
					[]func(){
						edit, edit, edit, edit, w.restart, k.full.Clear, func() { k.full.Store(node, true) }, func() { w.evict(node) },
						func() { _ = w.rack.PowerOff(node) }, func() { _ = w.heal(node) }, func() { w.editNode(node, disrupted) },
					}[random.IntN(11)]()
					w.wait(time.Duration(4+random.IntN(8)) * time.Second)
					w.wantNoPortWithoutItsTLS(services[:3])
				}
				k.full.Clear()
				for _, node := range nodes {
					w.must(w.heal(node))
				}
				w.editService("floating", unproxied)
				w.editService("routed", unproxied, withTLS("https", "site"))
				w.editService("shared", unproxied, withTLS("https", "site"))
				w.editService("sharer", unproxied, overHTTP)
				w.wait(time.Minute)
				w.settleProxy("floating", "", "pods", "pods")
				w.settleProxy("routed", "Serving", "proxy", "TLS")
				w.settleProxy("shared", "Serving", "proxy", "TLS")
				w.settleProxy("sharer", "Serving", "proxy", "proxy")
				for _, service := range services {
					w.must(want("the addresses of "+service, w.ips(service), first[service]))
					w.deleteService(service)
				}
				w.within(5*time.Second, w.noProxyIsLeft)
				w.wantEmptyRack()
			}, withProxies)
		})
	}
}

func (w *world) wantNoPortWithoutItsTLS(services []string) {
	w.t.Helper()
	for _, name := range services {
		for _, e := range w.externals(name) {
			if way := w.way(name, e, w.service(name).Spec.Ports[1].Port); w.service(name).Annotations[string(servicespec.TLSPorts)] != "" && way != "TLS" && way != "closed" {
				w.t.Fatalf("port https of %s goes to the %s: %s", name, way, w.proxyCondition(name))
			}
		}
	}
}
