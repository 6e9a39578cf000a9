package loadbalancer

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const oxideDescription = "Managed by oxide-cloud-controller-manager."

func borrowable(patterns ...string) option {
	return func(s *Settings, _ *rack.Config) { s.Borrowable = patterns }
}

func internalPool(s *Settings, _ *rack.Config) { s.InternalPools = []string{"private"} }

func families(families ...corev1.IPFamily) serviceEdit {
	return func(s *corev1.Service) { s.Spec.IPFamilies = families }
}

func (w *world) wantEmptyRack() {
	w.t.Helper()
	w.must(want("left on the rack", w.rack.Leftovers(), nil))
}

func TestAddressIsNamedMarkedAndFreed(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		ip, service := w.address("web"), w.service("web")
		mark := ownership.Mark{Cluster: clusterID, Kind: ownership.Service, Name: "default/web", UID: service.UID}
		w.must(errors.Join(want("name", ip.Name, "kubernetes-default-web"), want("description", ip.Description, mark.String())))
		w.must(want("writes", w.rack.Requests().Writes().Total(), 2))
		oxides := &corev1.Service{}
		showing(ip.IP.String(), w.privateIPs("a")[0])(oxides)
		w.must(want("difference from the status of Oxide's controller", cmp.Diff(oxides.Status.LoadBalancer, service.Status.LoadBalancer), ""))
		w.deleteService("web")
		w.wantEmptyRack()
	})
}

func TestServiceGetsTheAddressesThatItAsksFor(t *testing.T) {
	dual := families(corev1.IPv4Protocol, corev1.IPv6Protocol)
	pinned := func(s *corev1.Service) { s.Spec.LoadBalancerIP = "10.99.0.8" }
	for name, tc := range map[string]struct {
		edits []serviceEdit
		pools string
		ip    string
	}{
		"address":          {[]serviceEdit{annotated(servicespec.FloatingIP, "10.99.0.7")}, "private", "10.99.0.7"},
		"pool":             {[]serviceEdit{annotated(servicespec.FloatingIPPool, "private")}, "private", ""},
		"version":          {[]serviceEdit{annotated(servicespec.FloatingIPVersion, "v6")}, "six", ""},
		"internal":         {[]serviceEdit{annotated(servicespec.Internal, "true")}, "private", ""},
		"loadBalancerIP":   {[]serviceEdit{pinned}, "private", "10.99.0.8"},
		"IPv6":             {[]serviceEdit{families(corev1.IPv6Protocol)}, "six", ""},
		"dual stack":       {[]serviceEdit{dual}, "default six", ""},
		"dual and pinned":  {[]serviceEdit{dual, pinned}, "private six", "10.99.0.8"},
		"dual, two pools":  {[]serviceEdit{dual, annotated(servicespec.FloatingIPPool, "private, six")}, "private six", ""},
		"dual, one pool":   {[]serviceEdit{dual, annotated(servicespec.FloatingIPPool, "private")}, "private", ""},
		"empty annotation": {[]serviceEdit{annotated(servicespec.FloatingIP, "")}, "default", ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.addNode(rack.InstanceSpec{Name: "dual", DualStack: true})
				holder := w.serve("web", 443, tc.edits...)
				var pools []string
				for _, ip := range w.addresses("web") {
					pools = append(pools, ip.Pool)
				}
				w.must(want("pools", strings.Join(pools, " "), tc.pools))
				w.must(want("on the node with IPv6", holder == "dual", strings.Contains(tc.pools, "six")))
				if tc.ip != "" {
					w.must(want("address", w.addresses("web")[0].IP.String(), tc.ip))
				}
				w.deleteService("web")
				w.wantEmptyRack()
			}, internalPool)
		})
	}
}

func TestNewAddressComesBeforeTheOldOneGoes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.addFloatingIP(rack.Address{Name: "last", Pool: "tiny"})
		w.serve("web", 443)
		old := w.address("web")
		w.editService("web", annotated(servicespec.FloatingIPPool, "tiny"))
		w.wantEvent("Warning FloatingIPUnavailable", string(servicespec.FloatingIPPool), "No external IP addresses")
		w.wait(2 * time.Minute)
		w.must(want("address", w.address("web"), old))
		w.must(w.rack.PowerOff("a"))
		w.within(10*time.Second, w.served("web", "b"))

		var writes []string
		w.rack.SetHook(func(call rack.Call) error {
			if call.Done && call.Method != http.MethodGet && call.Status < http.StatusBadRequest {
				w.locked(func() { writes = append(writes, strings.TrimPrefix(call.Operation, "floating_ip_")) })
			}
			return nil
		})
		w.editService("web", annotated(servicespec.FloatingIPPool, "private"))
		w.wait(3 * time.Second)
		w.must(errors.Join(w.served("web", "b")(), want("pool", w.address("web").Pool, "private")))
		w.must(want("writes", writes, []string{"create", "attach", "detach", "delete"}))
		w.wantNoWrites(time.Minute, func() { w.editService("web", annotated(servicespec.FloatingIPPool, "")) })
	})
}

func TestInternalAddressTurnsExternalOnlyWhenTold(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443, annotated(servicespec.Internal, "true"))
		w.wantNoWrites(time.Minute, func() { w.editService("web", annotated(servicespec.Internal, "")) })
		w.editService("web", annotated(servicespec.Internal, "false"))
		w.wait(time.Second)
		w.must(want("pool", w.address("web").Pool, "default"))
	}, internalPool)
}

func TestInternalPoolThatBecameTheDefaultIsNotDrained(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("inside", 80, annotated(servicespec.Internal, "true"))
		pools := w.Reconciler.addresses.Pools()
		asReadEarlier := pools[ipam.PoolKey{NameOrID: "default"}]
		asReadEarlier.IsDefault = false
		pools[ipam.PoolKey{NameOrID: "default"}] = asReadEarlier
		w.addService("web", 443, annotated(servicespec.Internal, "false"))
		w.wait(2 * time.Second)
		w.must(errors.Join(want("floating IPs", len(w.rack.State().FloatingIPs), 2), w.served("web")()))
	}, func(s *Settings, _ *rack.Config) { s.InternalPools = []string{"default"} })
}

func TestWrongAnnotationIsNamedAndChangesNothing(t *testing.T) {
	for key, value := range map[servicespec.Annotation]string{
		servicespec.FloatingIP: "300.1.1.1", servicespec.FloatingIPPool: "nonesuch", servicespec.FloatingIPVersion: "4", servicespec.FloatingIPName: "nonesuch",
		servicespec.Internal: "true", servicespec.KeepFloatingIP: "please", servicespec.NodeSelector: "a in (", servicespec.FailoverAfter: "10",
		servicespec.Firewall: "Closed", "k8s.oxide/keep": "true", corev1.AnnotationLoadBalancerSourceRangesKey: "10.0.0.0",
	} {
		t.Run(string(key), func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.serve("web", 443)
				w.wantNoWrites(2*time.Minute, func() {
					w.editService("web", annotated(key, value))
					w.addService("new", 80, annotated(key, value))
					w.wait(time.Minute)
					w.restart()
				})
				w.wantEvent("web Warning", string(key))
				w.must(w.served("web", "a")())
				w.must(want("the new Service says why", strings.Contains(w.condition("new").Message, string(key)), true))

				w.must(w.rack.PowerOff("a"))
				w.within(10*time.Second, w.served("web", "b"))
				w.wait(time.Second)
				w.must(want("rules", w.ourRules(), []string{"[b] [] [443] tcp"}))
			}, firewallMode(servicespec.FirewallFrontend))
		})
	}
}

func TestBorrowedAddressIsOnlyDetached(t *testing.T) {
	for name, end := range map[string]func(*world){
		"deleted": func(w *world) { w.deleteService("web") },
		"annotation removed while we were down": func(w *world) {
			w.stop()
			w.editService("web", annotated(servicespec.FloatingIPName, ""))
			w.start()
			w.wait(2 * time.Second)
			w.must(want("address", w.address("web").Name, "kubernetes-default-web"))
		},
		"type changed while we were down": func(w *world) {
			w.stop()
			w.editService("web", func(s *corev1.Service) {
				s.Spec.Type, s.Status.LoadBalancer = corev1.ServiceTypeClusterIP, corev1.LoadBalancerStatus{}
			})
			w.start()
			w.must(w.cleanUp("web"))
			w.must(want("conditions", w.service("web").Status.Conditions, nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.serve("earlier", 80)
				mine := w.addFloatingIP(rack.Address{Name: "ingress-1", Description: "In DNS."})
				w.serve("web", 443, annotated(servicespec.FloatingIPName, "ingress-1"))
				w.wantNoEvent(plan.ReasonNoAddress)
				w.must(want("address", w.address("web").ID, mine.ID))
				end(w)
				w.wait(20 * time.Minute)
				w.must(want("the address", w.floatingIP("ingress-1"), mine))
			}, borrowable("ingress-*"))
		})
	}
}

func TestAddressOfAnotherIsNeverTaken(t *testing.T) {
	elsewhere := ownership.Mark{Cluster: "there", Kind: ownership.Service, Name: "default/web", UID: "u"}
	for name, tc := range map[string]struct {
		address rack.Address
		why     string
	}{
		"not allowed":          {rack.Address{Name: "private"}, "--borrowable-floating-ips"},
		"outside the cluster":  {rack.Address{Name: "kubernetes-default-web", Instance: "outsider"}, "not a Node of this cluster"},
		"another cluster's":    {rack.Address{Name: "kubernetes-default-web", Description: elsewhere.String()}, "of cluster there"},
		"Oxide's controller's": {rack.Address{Name: "kubernetes-default-web", Description: oxideDescription}, "managed by Oxide's"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				_, err := w.rack.AddInstance(rack.InstanceSpec{Name: "outsider"})
				w.must(err)
				theirs := w.addFloatingIP(tc.address)
				w.restart()
				w.addService("named", 80, annotated(servicespec.FloatingIPName, theirs.Name))
				w.addService("pinned", 81, annotated(servicespec.FloatingIP, theirs.IP.String()))
				w.serve("web", 443)
				w.wantEvent("named Warning", tc.why)
				w.wantEvent("pinned Warning", tc.why)
				for _, service := range []string{"named", "pinned", "web"} {
					w.deleteService(service)
				}
				w.wait(20 * time.Minute)
				w.must(want("writes to it", w.rack.Tampered(), nil))
				w.wantEmptyRack()
			}, borrowable("kubernetes-*"))
		})
	}
}

func TestServicesOfOneClusterNeverShareAnAddress(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addFloatingIP(rack.Address{Name: "shared"})
		w.restart()
		w.addService("older", 79, annotated(servicespec.FloatingIPName, "nonesuch"))
		w.wait(time.Second)
		w.serve("borrower", 80, annotated(servicespec.FloatingIPName, "shared"))
		w.serve("owner", 81)
		w.wantNoWrites(time.Minute, func() {
			w.editService("older", annotated(servicespec.FloatingIPName, "shared"))
			w.addService("thief", 82, annotated(servicespec.FloatingIPName, "kubernetes-default-owner"))
			w.restart()
			w.wantEvent("older Warning", "in use by Service default/borrower")
			w.wantEvent("thief Warning", "in use by Service default/owner")
			w.deleteService("older")
			w.deleteService("thief")
		})
		long := strings.Repeat("x", 50)
		w.serve(long+"1", 83)
		w.serve(long+"2", 84)
		w.deleteService(long + "2")
		w.must(w.served(long + "1")())
	}, borrowable("*"))
}

func TestKeptAddressOutlivesItsServiceAndReturns(t *testing.T) {
	keep := annotated(servicespec.KeepFloatingIP, "true")
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		ip := w.address("web")
		w.editService("web", keep)
		w.wait(time.Second)
		w.editService("web", annotated(servicespec.KeepFloatingIP, "ture"))
		w.deleteService("web")
		w.wait(20 * time.Minute)
		w.must(errors.Join(want("kept", w.floatingIP(ip.Name).IP, ip.IP), want("holder", w.floatingIP(ip.Name).InstanceID, "")))

		w.serve("web", 443)
		w.must(want("given to a Service that would free it", w.address("web").IP == ip.IP, false))
		w.deleteService("web")
		w.serve("other", 443, annotated(servicespec.FloatingIPName, ip.Name))
		w.deleteService("other")

		w.serve("web", 443, keep)
		w.must(want("address", w.address("web").IP, ip.IP))
		w.editService("web", annotated(servicespec.KeepFloatingIP, "false"))
		w.deleteService("web")
		w.wantEmptyRack()
	}, borrowable("*"))
}

func TestAddressOfOxidesControllerIsAdoptedInPlace(t *testing.T) {
	for _, description := range []string{oxideDescription, "Made by hand."} {
		t.Run(description, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.stop()
				ip := w.addFloatingIP(rack.Address{Name: "kubernetes-default-web", Description: description, Instance: "b", Pool: "private"})
				w.addService("web", 443, showing(ip.IP.String(), w.privateIPs("b")[0]))
				before := w.service("web").Status.LoadBalancer
				w.start()
				w.wait(10 * time.Minute)
				w.must(want("difference in the status", cmp.Diff(before, w.service("web").Status.LoadBalancer), ""))
				w.must(want("writes", w.rack.Tampered(), []string{"floating_ip_update kubernetes-default-web"}))
				w.must(want("all writes", w.rack.Requests().Writes().Total(), 1))
				w.deleteService("web")
				w.must(want("floating IPs", w.rack.State().FloatingIPs, nil))
			})
		})
	}
}

func TestAddressMadeSinceTheLastListIsAdoptedToo(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("earlier", 80)
		ip := w.addFloatingIP(rack.Address{Name: "kubernetes-default-web", Description: oxideDescription, Instance: "a"})
		w.serve("web", 443, showing(ip.IP.String(), w.privateIPs("a")[0]))
		w.must(errors.Join(want("address", w.address("web").ID, ip.ID), want("floating IPs", len(w.rack.State().FloatingIPs), 2)))
	})
}

func TestRestoredServiceTakesBackItsAddress(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		status := shown(w.service("web"))
		w.stop()
		w.dropService("web")
		w.addService("web", 443, showing(status...))
		w.start()
		w.wait(20 * time.Minute)
		w.must(errors.Join(w.served("web")(), want("status", shown(w.service("web")), status)))
		w.deleteService("web")
		w.wantEmptyRack()
	})
}

// Each call of a Service's whole life is spoilt in turn, with and without a restart after it.
func TestAnyCallMayFail(t *testing.T) {
	const calls = 45
	for kind, fault := range map[string]rack.Fault{
		"refused": {Status: http.StatusServiceUnavailable}, "reply lost": {LoseReply: true}, "done late": {Late: time.Second},
	} {
		for skip := range calls {
			t.Run(fmt.Sprint(kind, " ", skip), func(t *testing.T) {
				run(t, func(w *world) {
					settle := func(holder, pool string) {
						w.wait(time.Second)
						if skip%2 == 0 {
							w.restart()
						}
						w.within(25*time.Second, func() error {
							ips := w.rack.State().FloatingIPs
							return errors.Join(w.served("web", holder)(), want("one address, from "+pool, len(ips) == 1 && ips[0].Pool == pool, true),
								want("rules", w.ourRules(), []string{"[" + holder + "] [] [443] tcp"}))
						})
					}
					w.addNodes("a")
					fault.Skip, fault.Times = skip, 1
					w.must(w.rack.Inject(fault))
					w.addService("web", 443)
					settle("a", "default")
					w.editNode("a", draining)
					w.addNodes("b")
					settle("b", "default")
					w.editService("web", annotated(servicespec.FloatingIPPool, "private"))
					settle("b", "private")
					w.editService("web", terminating)
					w.within(10*time.Second, func() error { return w.cleanUp("web") })
					w.dropService("web")
					// A create that lands after its Service has gone is the collector's.
					if w.wait(2 * time.Second); fault.Late > 0 && len(w.rack.Leftovers()) > 0 {
						w.wait(10 * time.Minute)
					}
					w.wantEmptyRack()
				}, firewallMode(servicespec.FirewallFrontend))
			})
		}
	}
}
