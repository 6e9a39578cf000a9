package loadbalancer

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func sleds(count, cpus int) option {
	return func(_ *Settings, cfg *rack.Config) { cfg.Sleds[0].Count, cfg.Sleds[0].CPUs = count, cpus }
}

func stopFailedHolders(s *Settings, _ *rack.Config) { s.StopFailedHolders = true }

// addFixedNodes adds nodes that are not Karpenter's, and that the rack restarts.
func (w *world) addFixedNodes(names ...string) {
	for _, name := range names {
		w.addNode(rack.InstanceSpec{Name: name, AutoRestart: "best_effort"})
	}
}

func (w *world) addNodeWithLocalDisk(name string, policy oxide.AutoRestartPolicy) {
	spec := oxidetest.Spec(ownership.Mark{Name: name})
	spec.Name, spec.Description, spec.BootDisk.Name, spec.AutoRestartPolicy = name, "", name, policy
	spec.DataDisks = []oxide.DiskCreate{{Name: name + "-data", Size: oxide.GiB, Local: true}}
	_, err := w.client.InstanceCreate(w.t.Context(), spec)
	w.must(errors.Join(err, w.rack.ForceState(name, rack.Running)))
	w.join(w.instance(name))
}

// isBack checks that a node runs, with no note left on it.
func (w *world) isBack(name string) func() error {
	return func() error {
		node, err := w.kube.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
		w.must(err)
		return errors.Join(want("state of "+name, w.instance(name).State, rack.Running), want("note", node.Annotations[ownership.StoppedByController], ""))
	}
}

func TestFiveServicesComeThroughARackUpdate(t *testing.T) {
	for name, tc := range map[string]struct {
		silent, stopHolders bool
		event               string
	}{
		// Whether an address moves is then up to the rack, which may restart its holder at once.
		"sleds reboot":                   {false, false, ""},
		"and failed holders are stopped": {false, true, "FloatingIPMoved"},
		// No address can leave a sled that the rack believes to be up.
		"sleds fall silent": {true, false, "FloatingIPMoveBlocked"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				nodes := []string{"a", "b", "c", "d", "e", "f"}
				w.addFixedNodes(nodes[1:]...)
				// The rack never restarts this one, so its address has to move if it may.
				w.addNode(rack.InstanceSpec{Name: "a", AutoRestart: map[bool]string{false: "best_effort", true: "never"}[tc.stopHolders]})
				w.addNodeWithLocalDisk("data", oxide.RestartBestEffort)
				w.wait(10 * time.Second)
				first := map[string]string{}
				for i, port := range []int32{443, 443, 443, 80, 53} {
					name := fmt.Sprint("web", i)
					w.serve(name, port)
					first[name] = w.address(name).ID
				}
				length, err := w.rack.UpdateSleds(rack.Update{Away: 3 * time.Minute, Between: 30 * time.Second, Silent: tc.silent})
				w.must(err)
				w.wait(length / 2)
				w.restart()
				w.wait(length / 2)
				for _, node := range append(nodes, "data") {
					w.within(6*time.Minute, w.isBack(node))
				}
				w.wait(time.Minute)
				for name, id := range first {
					w.must(errors.Join(w.served(name)(), want("address", w.address(name).ID, id)))
				}
				w.must(want("rules", len(w.ourRules()), len(first)))
				if tc.event != "" {
					w.wantEvent(tc.event)
				}
				w.wantNoEvent("CloneDetected")
			}, sleds(16, 4), firewallMode(servicespec.FirewallFrontend), func(s *Settings, _ *rack.Config) { s.StopFailedHolders = tc.stopHolders })
		})
	}
}

func TestAStoppedHolderReturnsWithItsSledWhereverTheProcessIsKilled(t *testing.T) {
	for _, kill := range []rack.Call{{}, {Operation: "instance_stop"}, {Operation: "instance_stop", Done: true}, {Operation: "instance_start"}} {
		t.Run(fmt.Sprint(kill.Operation, " ", kill.Done), func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodeWithLocalDisk("a", oxide.RestartNever)
				w.serve("web", 443)
				w.addNodes("b")
				// From that call on, nothing that the process sends arrives.
				killed := make(chan struct{})
				dead := false
				w.rack.SetHook(func(call rack.Call) (err error) {
					w.locked(func() {
						if !dead && call.Operation == kill.Operation && call.Done == kill.Done {
							dead = true
							close(killed)
						}
						if dead {
							err = errors.New("killed")
						}
					})
					return err
				})
				sled := w.instance("a").Sled
				w.must(w.rack.LoseSled(sled))
				if kill.Operation != "" {
					<-killed
					w.stop()
					w.rack.SetHook(nil)
					w.wait(5 * time.Minute)
					w.start()
				}
				w.within(10*time.Second, w.served("web", "b"))
				w.wait(10 * time.Minute)
				w.wantEvent("a Warning InstanceNotStarted")
				w.must(w.rack.RestoreSled(sled))
				w.within(time.Minute+10*time.Second, w.isBack("a"))
				w.must(w.served("web", "b")())
			}, oneNodeToASled, stopFailedHolders)
		})
	}
}

func TestRefusedStartsBackOff(t *testing.T) {
	run(t, func(w *world) {
		w.addNode(rack.InstanceSpec{Name: "a"})
		w.must(w.rack.Inject(rack.Fault{Operation: "instance_start", Status: http.StatusServiceUnavailable}))
		w.must(w.rack.FailInstance("a"))
		w.wait(20 * time.Minute)
		if starts := w.rack.Requests().Of("instance_start").Total(); starts < 5 || starts > 14 {
			t.Errorf("%d starts in 20 minutes", starts)
		}
		w.rack.ClearFaults()
		w.within(3*time.Minute, w.isBack("a"))
		w.wantEvent("a Normal InstanceStarted")
	})
}

func TestWhatIsNotOursToStartStaysDown(t *testing.T) {
	stop := func(w *world) {
		_, err := w.client.InstanceStop(w.t.Context(), "a")
		w.must(err)
	}
	for name, down := range map[string]func(*world){
		"stopped by a person": stop,
		"shut itself down":    func(w *world) { w.must(w.rack.PowerOff("a")) },
		"stopped by a person after we did": func(w *world) {
			w.must(w.rack.FailInstance("a"))
			w.within(10*time.Second, w.served("web", "b"))
			w.wait(6 * time.Second)
			w.stop()
			w.must(w.rack.ForceState("a", rack.Running))
			w.wait(time.Second)
			stop(w)
			w.start()
		},
		"Karpenter's": func(w *world) {
			w.editNode("a", labelled("karpenter.sh/nodepool", "default"))
			w.must(w.rack.FailInstance("a"))
		},
		"out of service": func(w *world) {
			w.editNode("a", func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} })
			w.must(w.rack.FailInstance("a"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNode(rack.InstanceSpec{Name: "a"})
				w.serve("web", 443)
				w.addNodes("b")
				down(w)
				w.wait(10 * time.Minute)
				w.must(errors.Join(w.served("web", "b")(), want("starts", w.rack.Requests().Of("instance_start").Total(), 0)))
			}, stopFailedHolders)
		})
	}
}

func TestANodeThatIsTiedToItsSledIsTheLastChoice(t *testing.T) {
	run(t, func(w *world) {
		w.addNodeWithLocalDisk("a", oxide.RestartBestEffort)
		w.addNodes("b")
		w.must(errors.Join(want("first", w.serve("one", 443), "b"), want("second", w.serve("two", 80), "b"), want("third", w.serve("three", 443), "a")))
	})
}

func TestASilentSledHoldsUpNoOtherFailover(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("stuck", 443)
		w.serve("web", 443)
		w.addNodes("c")
		w.must(w.rack.SilenceSled(w.instance("a").Sled))
		w.wait(30 * time.Second)
		w.wantEvent("stuck Warning FloatingIPMoveBlocked", "sled")
		w.must(w.rack.PowerOff("b"))
		w.within(10*time.Second, w.served("web", "c"))
	}, oneNodeToASled)
}

func TestARestartDoesNotCutShortTheAllowanceAfterAnOutage(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.serve("web", 443, annotated(servicespec.FailoverAfter, "1m"))
		w.wantNoWrites(50*time.Second, func() {
			w.setMute(true, "a", "b", "c")
			w.wait(2 * time.Minute)
			w.stop()
			w.setMute(false, "b", "c")
			w.wait(11 * time.Second)
			w.start()
		})
		w.within(15*time.Second, w.served("web", "b", "c"))
	})
}

func TestRulesFollowARenamedVPC(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		withNodePort := func(s *corev1.Service) { s.Spec.Ports[0].NodePort = 30000 + s.Spec.Ports[0].Port }
		w.serve("web", 443, withNodePort)
		w.serve("other", 80, withNodePort)
		w.addNodes("b")
		w.must(w.rack.SetFirewall("default", nil))
		w.wait(100 * time.Second)

		w.must(errors.Join(w.rack.RenameVPC("default", "prod"), w.rack.RenameSubnet("prod", "default", "nodes")))
		w.editNode("a", draining)
		w.within(5*time.Second, func() error {
			var targets []string
			for _, rule := range w.rack.State().Firewall["prod"] {
				targets = append(targets, rule.Targets[0].Value)
			}
			return errors.Join(w.served("web", "b")(), want("targets", targets, []string{"b", "b", "prod", "prod"}))
		})
		w.within(6*time.Minute, func() error {
			host := w.tracker.Snapshot(nil, time.Now()).ByName["b"].Host
			return want("names", host.VPC+"/"+host.Subnet, "prod/nodes")
		})
	}, firewallMode(servicespec.FirewallAll))
}
