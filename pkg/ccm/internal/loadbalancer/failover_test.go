package loadbalancer

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The limits here are in virtual time, so they hold on any machine.
func TestAddressLeavesItsHolderInTime(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(*world)
		limit time.Duration
	}{
		"tainted for disruption": {func(w *world) { w.editNode("a", disrupted) }, 3 * time.Second},
		"being deleted":          {func(w *world) { w.editNode("a", draining) }, 3 * time.Second},
		"excluded by label":      {func(w *world) { w.editNode("a", labelled(corev1.LabelNodeExcludeBalancers, "")) }, 3 * time.Second},
		"not ready":              {func(w *world) { w.editNode("a", readiness(corev1.ConditionFalse)) }, time.Second},
		"destroyed":              {func(w *world) { w.destroyNode("a") }, time.Second},
		"instance deleted":       {func(w *world) { w.must(w.rack.RemoveInstance("a")) }, 10 * time.Second},
		"instance stopped":       {func(w *world) { w.must(w.rack.PowerOff("a")) }, 10 * time.Second},
		"instance failed":        {func(w *world) { w.must(w.rack.FailInstance("a")) }, 10 * time.Second},
		"kubelet silent":         {func(w *world) { w.must(w.rack.HangGuest("a")) }, 25 * time.Second},
	} {
		for _, delay := range []time.Duration{0, 2500 * time.Millisecond, 5 * time.Second, 7500 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " at ", delay), func(t *testing.T) {
				run(t, func(w *world) {
					w.addNodes("a", "b", "c")
					w.must(want("holder", w.serve("web", 443), "a"))
					before := w.address("web").IP
					w.wait(delay)
					tc.event(w)
					w.within(tc.limit, w.served("web", "b", "c"))
					w.must(want("address", w.address("web").IP, before))
					w.wantEvent("web Normal FloatingIPMoved")
				})
			})
		}
	}
}

func TestPlannedMoveAnnouncesTheNextHolderFirst(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("web", 443)
		both := slices.Concat([]string{w.address("web").IP.String()}, w.privateIPs("a"), w.privateIPs("b"))
		w.editNode("a", disrupted)
		w.within(200*time.Millisecond, func() error { return want("status", shown(w.service("web")), both) })
		w.wait(time.Second)
		w.must(want("holder while kube-proxy catches up", w.holder("web"), "a"))
		w.within(time.Second, w.served("web", "b"))
		w.must(want("planned moves", testutil.ToFloat64(w.metrics.moves.WithLabelValues("planned")), 1))
	})
}

func TestMoveIsCalledOffWhenTheMarkIsLifted(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("web", 443)
		w.wantNoWrites(time.Minute, func() {
			w.editNode("a", disrupted)
			w.wait(500 * time.Millisecond)
			w.editNode("a", func(node *corev1.Node) { node.Spec.Taints = nil })
		})
		w.must(w.served("web", "a")())
	})
}

func TestLeavingHolderServesUntilAnotherNodeCan(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		w.wantNoWrites(time.Minute, func() { w.editNode("a", draining) })
		w.must(w.served("web", "a")())
		w.addNodes("b")
		w.within(1500*time.Millisecond, w.served("web", "b"))
	})
}

func TestHealthyAddressStaysWhenNodesComeAndReturn(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "z")
		w.serve("web", 443)
		w.must(w.rack.PowerOff("a"))
		w.within(10*time.Second, w.served("web", "z"))
		w.wantNoWrites(5*time.Minute, func() {
			w.must(w.rack.ForceState("a", rack.Running))
			w.addNodes("b", "c", "d", "e", "f", "g", "h", "i", "j", "k")
			w.restart()
		})
		w.must(w.served("web", "z")())
	})
}

func TestRestartBetweenAttachAndStatusIsMended(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.serve("web", 443)
		w.locked(func() { w.refuseStatus = true })
		w.destroyNode("a")
		w.within(2*time.Second, func() error { return want("holder on the rack", w.holder("web"), "b") })
		w.stop()
		w.locked(func() { w.refuseStatus = false })
		w.wantNoWrites(2*time.Second, w.start)
		w.must(w.served("web", "b")())
	})
}

func TestSilenceLimitFollowsTheAnnotation(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("quick", 80, annotated(servicespec.FailoverAfter, "13s"))
		w.serve("usual", 81)
		w.serve("slow", 82, annotated(servicespec.FailoverAfter, "2m"))
		w.addNodes("b", "c")
		w.must(w.rack.HangGuest("a"))
		w.within(14*time.Second, w.served("quick", "b", "c"))
		w.must(w.served("usual", "a")())
		w.wait(40 * time.Second)
		w.editNode("a", readiness(corev1.ConditionUnknown))
		w.wait(40 * time.Second)
		w.must(w.served("usual", "b", "c")())
		w.must(w.served("slow", "a")())
		w.within(40*time.Second, w.served("slow", "b", "c"))
	})
}

func TestNothingMovesWhileMostKubeletsAreSilent(t *testing.T) {
	for delay := time.Duration(0); delay < 10*time.Second; delay += 2 * time.Second {
		t.Run(delay.String(), func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b", "c", "d", "e")
				w.serve("web", 443, annotated(servicespec.FailoverAfter, "1s"))
				w.serve("other", 443)
				w.wait(delay)
				w.wantNoWrites(2*time.Minute, func() {
					w.setMute(true, "a", "b", "c", "d")
					w.wait(50 * time.Second)
					w.editNode("a", readiness(corev1.ConditionUnknown))
					w.restart()
				})
				w.must(want("halted", testutil.ToFloat64(w.metrics.suspect), 1))
				w.wantEvent("kube-system Warning FailoverHalted")
				w.wantNoWrites(time.Minute, func() {
					w.setMute(false, "a", "b", "c", "d")
					w.editNode("a", readiness(corev1.ConditionTrue))
				})
				w.must(want("halted", testutil.ToFloat64(w.metrics.suspect), 0))
			})
		})
	}
}

func TestWrongClockOfANodeChangesNothing(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		run(t, func(w *world) {
			w.locked(func() { w.skew = map[string]time.Duration{"a": skew} })
			w.addNodes("a")
			w.addService("web", 443)
			w.within(12*time.Second, w.served("web", "a"))
			w.addNodes("b", "c")
			w.wantNoWrites(time.Minute, w.restart)
			w.must(w.rack.HangGuest("a"))
			w.within(25*time.Second, w.served("web", "b", "c"))
		})
	}
}

func TestFailedHolderIsStoppedOnlyWhenAllowed(t *testing.T) {
	protect := func(key string) func(*world) {
		return func(w *world) {
			w.addNodes("a")
			w.editNode("a", func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true") })
		}
	}
	fixed := func(w *world) { w.addNode(rack.InstanceSpec{Name: "a"}) }
	for name, tc := range map[string]struct {
		addHolder     func(*world)
		flag, stopped bool
	}{
		"Karpenter's":          {addHolder: func(w *world) { w.addNodes("a") }, stopped: true},
		"do-not-repair":        {addHolder: protect("karpenter.sh/do-not-repair")},
		"do-not-disrupt":       {addHolder: protect("karpenter.sh/do-not-disrupt")},
		"fixed":                {addHolder: fixed},
		"protected, with flag": {addHolder: protect("karpenter.sh/do-not-disrupt"), flag: true, stopped: true},
		"fixed with flag":      {addHolder: fixed, flag: true, stopped: true},
		"held by the provider": {addHolder: func(w *world) {
			w.addNodes("a")
			w.editNode("a", func(node *corev1.Node) {
				node.Annotations = map[string]string{"karpenter.sh/do-not-repair": "true", "karpenter.sh/do-not-disrupt": "true"}
				metav1.SetMetaDataLabel(&node.ObjectMeta, "karpenter.k8s.oxide/repair-held", "true")
				metav1.SetMetaDataLabel(&node.ObjectMeta, "karpenter.k8s.oxide/disruption-held", "true")
			})
		}, stopped: true},
		"protected pod": {addHolder: func(w *world) {
			w.addNodes("a")
			w.addPod("db", "a", func(pod *corev1.Pod) { pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				tc.addHolder(w)
				w.addNodes("b")
				w.serve("web", 443)
				w.must(w.rack.FailInstance("a"))
				w.wait(10 * time.Second)
				if tc.stopped {
					w.must(w.served("web", "b")())
					w.wantEvent("FailedHolderStopped")
					return
				}
				w.must(want("state", w.instance("a").State, rack.Failed))
				w.must(want("status", shown(w.service("web"))[1:], w.privateIPs("a")))
				w.wantEvent("Warning FloatingIPMoveBlocked", "--stop-failed-holders")
			}, func(s *Settings, _ *rack.Config) { s.StopFailedHolders = tc.flag })
		})
	}
}

func TestFailedHolderIsLeftToRestartWhenNoNodeCanTakeOver(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		w.wantNoWrites(time.Minute, func() { w.must(w.rack.FailInstance("a")) })
		w.wantEvent("Warning NoNodeForFloatingIP", "1 not healthy")
	})
}

func TestFailedHoldersAreLeftToRestartWhenMostNodesAreDown(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.serve("web", 443)
		w.must(errors.Join(w.rack.FailInstance("a"), w.rack.FailInstance("b")))
		w.wait(time.Minute)
		w.must(want("stops", w.rack.Requests().Of("instance_stop").Total(), 0))
		w.wantEvent("Warning FloatingIPMoveBlocked")
	})
}

func TestSilentSledKeepsTheTrueHolderInTheStatus(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.serve("web", 443)
		w.must(w.rack.SilenceSled(w.instance("a").Sled))
		w.wait(2 * time.Minute)
		w.must(want("status", shown(w.service("web"))[1:], w.privateIPs("a")))
		w.must(want("reason", w.condition("web").Reason, plan.ReasonMoveBlocked))
		w.must(want("Events", len(w.eventsWith("Warning FloatingIPMoveBlocked", "sled")), 1))
		w.must(want("blocked moves", testutil.ToFloat64(w.metrics.blocked), 1))

		w.must(w.rack.LoseSled(w.instance("a").Sled))
		w.within(10*time.Second, w.served("web", "b", "c"))
		w.wait(time.Second)
		w.must(want("blocked moves", testutil.ToFloat64(w.metrics.blocked), 0))
	}, oneNodeToASled)
}

func TestBlockedMovesBackOff(t *testing.T) {
	run(t, func(w *world) {
		w.addNode(rack.InstanceSpec{Name: "a", Description: "nothing starts it here"})
		for i := range 10 {
			w.serve(fmt.Sprint("web", i), int32(1000+i))
		}
		w.addNodes("b", "c")
		w.must(w.rack.FailInstance("a"))
		w.wait(time.Minute)
		w.rack.ResetRequests()
		w.wait(time.Minute)
		if rate := float64(w.rack.Requests().Total()) / 60; rate > 4 {
			t.Errorf("%.2f requests a second: %v", rate, w.rack.Requests())
		}
		w.must(w.rack.ForceState("a", rack.Stopped))
		w.within(10*time.Second, w.served("web0", "b", "c"))
	})
}

func oneNodeToASled(_ *Settings, cfg *rack.Config) { cfg.Sleds[0].CPUs = 2 }

func TestChangesByHandArePutRight(t *testing.T) {
	for name, tc := range map[string]struct {
		movedTo string
		holders []string
	}{
		"detached":                {"", []string{"a"}},
		"moved to a good node":    {"c", []string{"c"}},
		"moved onto a taken port": {"b", []string{"a"}},
		"moved out":               {"outsider", []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b", "c")
				_, err := w.rack.AddInstance(rack.InstanceSpec{Name: "outsider"})
				w.must(err)
				w.serve("web", 443)
				w.serve("younger", 443)
				w.must(w.rack.MoveFloatingIP(w.address("web").Name, tc.movedTo))
				w.within(22*time.Second, w.served("web", tc.holders...))
				w.must(w.served("younger", "b")())
			})
		})
	}
}

func TestRefusedAttachTriesAnotherNodeAtOnce(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.serve("web", 443)
		w.rack.SetHook(func(call rack.Call) error {
			if call.Operation == "floating_ip_detach" && call.Done {
				return w.rack.ForceState("b", rack.Starting)
			}
			return nil
		})
		w.editNode("a", draining)
		w.within(2*time.Second, w.served("web", "c"))
		w.wantEvent("Warning FloatingIPNotAttached", "node b")
	})
}

func TestDetachedAddressIsReportedAndRetried(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("web", 443)
		w.must(w.rack.Inject(rack.Fault{Operation: "floating_ip_attach", Status: http.StatusServiceUnavailable}))
		w.editNode("a", draining)
		w.wait(time.Minute)
		w.must(want("reason", w.condition("web").Reason, plan.ReasonNotAttached))
		w.must(want("unserved", testutil.ToFloat64(w.metrics.unserved), 1))
		w.must(want("status", shown(w.service("web")), []string{w.address("web").IP.String()}))
		w.rack.ClearFaults()
		w.within(3*time.Second, w.served("web", "b"))
	})
}

func TestMovesGetThroughWhileListsFail(t *testing.T) {
	for name, fault := range map[string]rack.Fault{
		"throttled": {Operation: "*_list", Status: http.StatusTooManyRequests},
		"hanging":   {Operation: "*_list", Delay: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.serve("web", 443)
				w.must(w.rack.Inject(fault))
				w.wait(10 * time.Second)
				w.editNode("a", readiness(corev1.ConditionFalse))
				w.within(time.Second, w.served("web", "b"))
				w.rack.ClearFaults()
				w.wait(time.Minute)
			})
		})
	}
}

func TestOutageChangesNothing(t *testing.T) {
	for name, outage := range map[string]func(*world){
		"unavailable":  func(w *world) { w.must(w.rack.Inject(rack.Fault{Status: http.StatusServiceUnavailable})) },
		"unauthorized": func(w *world) { w.must(w.rack.Inject(rack.Fault{Status: http.StatusUnauthorized})) },
		"project lost": func(w *world) { w.rack.SetProjectAccess(false) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.serve("web", 443)
				w.wantNoWrites(5*time.Minute, func() {
					outage(w)
					w.wait(5 * time.Minute)
					w.restart()
				})
				if total := w.rack.Requests().Total(); total > 600 {
					t.Errorf("%d requests in 10 minutes", total)
				}
				w.must(w.served("web", "a")())
			})
		})
	}
}

func TestIdleRequestsStayWithinBudget(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c", "d", "e")
		for i := range 20 {
			w.serve(fmt.Sprint("web", i), int32(1000+i))
		}
		w.kube.ClearActions()
		w.wantNoWrites(10*time.Minute, func() {})
		if rate := float64(w.rack.Requests().Total()) / 600; rate > 0.5 {
			t.Errorf("%.2f requests a second: %v", rate, w.rack.Requests())
		}
		for _, action := range w.kube.Actions() {
			if action.GetResource() == servicesResource {
				t.Errorf("%s on a Service", action.GetVerb())
			}
		}
	}, firewallMode(servicespec.FirewallAll))
}

func TestAServiceThatWasReplacedStillFailsOver(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a", "b")
		w.reach("web", 443, 1)
		w.wantUndisturbed("web", func() { w.editService("web", func(s *corev1.Service) { s.Finalizers = nil }) })
		w.editNode("a", readiness(corev1.ConditionFalse))
		w.within(3*time.Second, w.heldBy("web=b"))
	})
}
