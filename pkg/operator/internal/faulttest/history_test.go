package faulttest_test

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

var (
	histories = flag.Uint64("histories", 2000, "how many random histories to run")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first history")
)

const stepsPerHistory = 50

func loadCatalogue(t *testing.T) *instancetype.Catalogue {
	var defaults instancetype.Settings
	defaults.AddFlags(flag.NewFlagSet("", flag.PanicOnError))
	catalogue, err := instancetype.Load(defaults)
	oxidetest.Must(t, err)
	return catalogue
}

func TestRandomHistoriesEndClean(t *testing.T) {
	catalogue := loadCatalogue(t)
	// killedAt has every boundary that was reached, and whether a process ever died there.
	killedAt := map[boundary]bool{}
	var launches, removals, waits, kept uint64
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		w := newWorld(t, seed, catalogue)
		odds := pick(w, 10, 40, 200)
		// Few nodes live to join among so many faults, so some histories begin with two.
		if pick(w, true, false, false) {
			w.addClaim()
			w.addClaim()
			w.settle(3, 20*time.Second)
		}
		w.dies = func(at boundary) bool {
			// These are so seldom called that the usual odds would miss them.
			rare := at.operation == "anti_affinity_group_delete" || at.operation == "disk_view"
			dies := w.random.IntN(odds) == 0 || rare && pick(w, true, false)
			killedAt[at] = killedAt[at] || dies
			return dies
		}
		for range stepsPerHistory {
			w.step()
		}
		w.endClean()
		launches, removals = launches+uint64(w.launches), removals+uint64(w.removals)
		waits, kept = waits+uint64(w.data.waits), kept+uint64(w.data.kept)
	}
	t.Logf("%d histories, %d launches, %d removals, %d waits for a data node, %d disks kept, %d kinds of boundary",
		*histories, launches, removals, waits, kept, len(killedAt))
	if *histories < 2000 {
		return
	}
	if launches < *histories || removals < *histories || waits < *histories/10 || kept < *histories/20 {
		t.Error("too little happens: the histories prove little")
	}
	for at, killed := range killedAt {
		if !killed {
			t.Errorf("no process died at %+v", at)
		}
	}
}

func TestAKillAtEachBoundaryOfANodesLifeCostsNothing(t *testing.T) {
	catalogue := loadCatalogue(t)
	for fatal := 1; ; fatal++ {
		w, reached := newWorld(t, 1, catalogue), 0
		w.dies = func(boundary) bool { reached++; return reached == fatal }
		w.addClaim()
		w.settle(3, 5*time.Second)
		w.deleteAll()
		w.settle(4, 30*time.Second)
		if w.launches != 1 || w.removals != 1 {
			w.fail("killed at boundary %d: %d launches and %d removals", fatal, w.launches, w.removals)
		}
		w.endClean()
		if reached < fatal {
			return
		}
	}
}

func (w *world) step() {
	claims := w.cluster.claims
	switch roll := w.random.IntN(100); {
	case roll < 15 && len(claims) < 6:
		w.addClaim()
	case roll < 43:
		w.reconcileAll()
	case roll < 48 && len(claims) > 0:
		w.disrupt(&claims[w.random.IntN(len(claims))])
	case roll < 52 && len(claims) > 0:
		claim := &claims[w.random.IntN(len(claims))]
		w.note("%s is deleted", claim.Name)
		w.deleteByHand(claim)
	case roll < 53 && len(claims) > 0:
		name := claims[w.random.IntN(len(claims))].Name
		w.note("%s loses its finalizer", name)
		w.forget(name)
	case roll < 61:
		w.spoilRequests()
	case roll < 67:
		w.mishap()
	case roll < 71:
		w.stopFaults()
	case roll < 76:
		w.askWhatExists()
	case roll < 84:
		w.runControllers()
	case roll < 85:
		w.settle(2, dataWait)
	default:
		w.clock.Step(pick(w, time.Second, 3*time.Second, 10*time.Second, 40*time.Second, 3*time.Minute))
	}
}

func (w *world) settle(rounds int, pace time.Duration) {
	for range rounds {
		w.reconcileAll()
		w.runControllers()
		w.clock.Step(pace)
	}
}

func (w *world) deleteAll() {
	for i := range w.cluster.claims {
		w.deleteByHand(&w.cluster.claims[i])
	}
}

// endClean stops all faults and checks twice: with the claims that are left, and after deleting everything.
func (w *world) endClean() {
	dies := w.dies
	w.dies = func(boundary) bool { return false }
	for w.clock.Now().Before(w.updateEnds) {
		w.settle(1, max(w.updateEnds.Sub(w.clock.Now())/2, 3*time.Minute))
	}
	w.stopFaults()
	w.settle(8, 3*time.Minute)
	w.checkNodesAreBack()
	w.askWhatExists()
	w.checkOneInstanceForEachClaim()

	w.deleteAll()
	w.cluster.pools = nil
	// Groups are rarely read or deleted before this, so it is here that a process must die at that.
	w.dies = func(at boundary) bool { return strings.HasPrefix(at.operation, "anti_affinity_group_") && dies(at) }
	w.settle(5, 2*time.Minute)
	w.dies = func(boundary) bool { return false }
	w.settle(2, 2*time.Minute)
	w.checkNoDataIsLost()
	w.deleteKeptDisks()
	if left := w.rack.Leftovers(); len(left) > 0 || len(w.cluster.claims) > 0 {
		w.fail("leaked %q, with %d claims left", left, len(w.cluster.claims))
	}
	if touched := w.rack.Tampered(); len(touched) > 0 {
		w.fail("touched what is not ours: %q", touched)
	}
}

func (w *world) checkOneInstanceForEachClaim() {
	var claims, instances []types.UID
	for _, claim := range w.cluster.claims {
		claims = append(claims, claim.UID)
	}
	state := w.rack.State()
	for _, instance := range state.Instances {
		if mark, ours := ownership.Ours(instance.Description, clusterID, ownership.NodeClaim); ours {
			instances = append(instances, mark.UID)
		}
		if instance.NATLost {
			w.fail("a delete was sent to the running instance %s", instance.Name)
		}
	}
	slices.Sort(claims)
	slices.Sort(instances)
	if !slices.Equal(claims, instances) {
		w.fail("the claims %v have the instances %v", claims, instances)
	}
	kept := w.keptDisks()
	for _, disk := range state.Disks {
		if _, ours := ownership.Ours(disk.Description, clusterID, ownership.NodeClaim); ours && disk.InstanceID == "" && !kept.Has(disk.ID) {
			w.fail("disk %s was left behind", disk.Name)
		}
	}
}
