package cli

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/teardown"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

const goneID = "gone"

// populate gives a cluster one of each resource, under owners' names that every cluster shares.
func (w *world) populate(id string) (oxide.Instance, oxide.FloatingIP, oxide.AntiAffinityGroup) {
	pool, web := markOf(id, ownership.NodePool, "default"), markOf(id, ownership.Service, "web")
	group, err := w.Client.AntiAffinityGroupCreate(w.ctx, pool.GroupName("0"), pool.String(), oxide.GroupAllow)
	w.must(err)
	spec := oxidetest.Spec(markOf(id, ownership.NodeClaim, "worker"))
	spec.AntiAffinityGroups = []string{group.ID}
	instance := w.Launch(w.t, spec)
	w.addRule(web.UniqueName("web"), web.String(), "443")
	return instance, w.address(web.UniqueName("web"), web.String(), instance.ID), group
}

// newShared is a project with a live cluster's resources, look-alikes, and an address that the gone cluster kept.
// It returns what must be there after any teardown of the gone cluster.
func newShared(t *testing.T) (*world, []string) {
	w := newWorld(t, func(c *rack.Config) { c.Latency.Stop = 5 * time.Second })
	w.kube = nil
	w.populate(goneID + "-not")
	kept := markOf(goneID, ownership.Service, "kept")
	kept.Keep = true
	w.address("kept", kept.String(), "")
	w.address("quoted", "was "+markOf(goneID, ownership.Service, "web").String(), "")
	w.addRule("by-hand", "", "8080")
	_, err := w.Rack.AddInstance(rack.InstanceSpec{Name: "db", BootDisk: rack.GiB})
	w.must(err)
	_, err = w.Rack.AddDisk(rack.DiskSpec{Name: "wrong-kind", Description: markOf(goneID, "PersistentVolume", "data").String()})
	w.must(err)
	_, err = w.Rack.AddDisk(rack.DiskSpec{Name: "elsewhere", Project: "other", Description: markOf(goneID, ownership.NodeClaim, "x").String()})
	w.must(err)
	return w, w.Rack.Leftovers()
}

func (w *world) wantOnly(left []string) {
	w.t.Helper()
	if diff := cmp.Diff(left, w.Rack.Leftovers()); diff != "" {
		w.t.Errorf("the rack differs: %s", diff)
	}
	if tampered := w.Rack.Tampered(); len(tampered) > 0 {
		w.t.Errorf("wrote to what is not the cluster's: %v", tampered)
	}
	if slices.ContainsFunc(w.Rack.State().Instances, func(i rack.Instance) bool { return i.State != rack.Running || i.NATLost }) {
		w.t.Error("another's instance was disturbed")
	}
}

var forceGone = []string{"teardown", "--cluster-id", goneID, "--force", "--yes"}

func TestAGoneClusterIsFoundRefusedWhileItRunsAndThenRemovedAlone(t *testing.T) {
	w, others := newShared(t)
	w.populate(goneID)
	w.run("teardown", "--yes").want(exitError, "If the cluster is gone, find its ID with --list")
	want := teardown.ClusterSummary{ID: goneID, Instances: 1, Running: 1, Disks: 1, Addresses: 1, KeptAddresses: 1, Rules: 1, Groups: 1, Example: "Service shop/kept"}
	if got := decode[teardown.ClusterList](w.run("teardown", "--list", "-o", "json")).Clusters; len(got) != 2 || got[0] != want {
		t.Errorf("got %+v", got)
	}
	w.run("teardown", "--list").want(exitOK, "gone-not 1 1 1 1 0 1 1")
	w.run("teardown", "--cluster-id", goneID, "--yes").want(exitRefused, "may be alive", "pass --force")
	w.run("teardown", "--cluster-id", goneID, "--force").want(exitRefused, "the answer was not yes")
	w.run("teardown", "--cluster-id", "gon", "--yes").want(exitOK, "warning: nothing in the project carries this cluster ID")
	w.run(forceGone...).want(exitOK, "To delete: 1 address, 1 rule, 1 instance, 1 disk, 1 group", "To stay: 1 address", "Done.")
	w.wantOnly(others)
}

func TestStoppedInstancesNeedNoForce(t *testing.T) {
	for _, state := range []rack.RunState{rack.Stopped, rack.Failed} {
		w, others := newShared(t)
		instance, _, _ := w.populate(goneID)
		w.must(w.Rack.ForceState(instance.ID, state))
		w.run("teardown", "--cluster-id", goneID, "--yes").want(exitOK)
		w.wantOnly(others)
	}
}

func TestAReplyLostAtAnyCallIsMendedByTheNextTry(t *testing.T) {
	for lose, reached := int64(1), true; reached; lose++ {
		w, others := newShared(t)
		w.populate(goneID)
		var boundaries atomic.Int64
		w.Rack.SetHook(func(call rack.Call) error {
			if (call.Done || call.Method != http.MethodGet) && boundaries.Add(1) == lose {
				return errors.New("lost")
			}
			return nil
		})
		if w.run(forceGone...).code != exitOK {
			w.run(forceGone...).want(exitOK)
		}
		w.wantOnly(others)
		reached = boundaries.Load() >= lose
	}
}

// beforeFirst runs change just before the first call of an operation, when the lists have been read.
func (w *world) beforeFirst(operation string, change func()) {
	var done atomic.Bool
	w.Rack.SetHook(func(call rack.Call) error {
		if call.Operation == operation && done.CompareAndSwap(false, true) {
			change()
		}
		return nil
	})
}

func TestEachDeletionRestsOnAFreshRead(t *testing.T) {
	t.Run("an address that is newly kept stays, and so does a new rule", func(t *testing.T) {
		w, _ := newShared(t)
		_, ip, _ := w.populate(goneID)
		w.beforeFirst("floating_ip_view", func() {
			_, err := w.Client.FloatingIPUpdate(w.ctx, ip.ID, ip.Description+" keep=true")
			w.must(err)
			w.addRule("just-added", "", "25")
		})
		w.run(forceGone...).want(exitOK)
		if left := w.Rack.Leftovers(); !slices.Contains(left, "firewall rule default/just-added") {
			t.Errorf("left only %v", left)
		}
		_, err := w.Client.FloatingIPView(w.ctx, ip.ID)
		w.must(err)
	})
	t.Run("an instance that has started again needs force", func(t *testing.T) {
		w, _ := newShared(t)
		instance, _, _ := w.populate(goneID)
		w.must(w.Rack.ForceState(instance.ID, rack.Stopped))
		w.beforeFirst("floating_ip_view", func() { w.must(w.Rack.ForceState(instance.ID, rack.Running)) })
		w.run("teardown", "--cluster-id", goneID, "--yes").want(exitUnfinished, "Blocked", "1 address, 1 instance, 1 disk, 1 group left", "pass --force")
		if now, _ := w.Rack.Instance(instance.ID); now.State != rack.Running || now.NATLost {
			t.Errorf("got %+v", now)
		}
	})
	t.Run("a cluster that launches is not gone", func(t *testing.T) {
		w, _ := newShared(t)
		w.populate(goneID)
		w.beforeFirst("instance_stop", func() { w.machine(goneID, "new") })
		w.run(forceGone...).want(exitUnfinished, "was made after teardown began")
	})
}

func TestWhatBlocksAGoneClusterIsNamed(t *testing.T) {
	for want, prepare := range map[string]func(*world, oxide.Instance, oxide.AntiAffinityGroup){
		"cannot be stopped while its sled does not answer": func(w *world, instance oxide.Instance, _ oxide.AntiAffinityGroup) {
			placed, _ := w.Rack.Instance(instance.ID)
			w.must(w.Rack.SilenceSled(placed.Sled))
		},
		"is stopping, and the rack deletes only a stopped instance": func(w *world, _ oxide.Instance, _ oxide.AntiAffinityGroup) {
			w.must(w.Rack.Stick(rack.Stuck{State: rack.Stopping}))
		},
		"which is not this cluster's": func(w *world, _ oxide.Instance, group oxide.AntiAffinityGroup) {
			spec := oxidetest.Spec(markOf("neighbour", ownership.NodeClaim, "guest"))
			spec.AntiAffinityGroups = []string{group.ID}
			w.Launch(w.t, spec)
		},
		"the token may not delete it": func(w *world, _ oxide.Instance, _ oxide.AntiAffinityGroup) { w.useToken(w.newToken(enoughRoles, 0)) },
		"The last try failed: listing instances": func(w *world, _ oxide.Instance, _ oxide.AntiAffinityGroup) {
			w.between = func() { w.must(w.Rack.Inject(rack.Fault{Status: 503})) }
		},
	} {
		t.Run(want, func(t *testing.T) {
			w, _ := newShared(t)
			instance, _, group := w.populate(goneID)
			prepare(w, instance, group)
			w.run(append(forceGone, "--timeout=30s")...).want(exitUnfinished, want)
		})
	}
}

func TestLostAccessIsNotTakenForAnEmptyRack(t *testing.T) {
	w, _ := newShared(t)
	w.populate(goneID)
	w.between = func() { w.Rack.SetProjectAccess(false) }
	w.run(forceGone...).want(exitError, "not found: project")
}

func TestAClusterThatWouldRegrowIsNotTreatedAsGone(t *testing.T) {
	l := newLiving(t)
	l.run("teardown", "--cluster-id", clusterID, "--force", "--yes").want(exitRefused, "is the one in your kubeconfig", "without --cluster-id")
}
