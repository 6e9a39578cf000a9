package cloudprovider_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func TestALaunchTakesTwoWritesAndNoReadOfItsOwn(t *testing.T) {
	f := newFixture(t, func(c *rack.Config) { c.SSHKeys = []rack.SSHKey{{Name: "laptop", PublicKey: "ssh-ed25519 AAAA"}} })
	f.launch(f.claim("4-16"))
	f.Rack.ResetRequests()
	claim := f.launch(f.claim("4-16"))
	want(t, "requests", []int{f.Rack.Requests().Total(), f.requests("instance_create"), f.requests("instance_start")}, []int{2, 1, 1})

	made := f.instanceOf(claim)
	want(t, "provider ID", claim.Status.ProviderID, "oxide://"+made.ID)
	want(t, "state, restart policy and host name", []string{string(made.State), made.AutoRestart, made.Hostname}, []string{"running", "best_effort", made.Name})
	want(t, "SSH keys", len(made.SSHKeys), 0)
	want(t, "has IPv6", made.NICs[0].IPv6.IsValid(), false)
	want(t, "allocatable", claim.Status.Allocatable, f.instanceType("4-16").Allocatable())
	want(t, "labels", claim.Labels, map[string]string{
		karpv1.NodePoolLabelKey: "default", karpv1.CapacityTypeLabelKey: "on-demand",
		corev1.LabelInstanceTypeStable: "4-16", corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux",
		corev1.LabelTopologyRegion: "sim", corev1.LabelTopologyZone: "sim",
		v1alpha1.LabelProject: "demo", v1alpha1.LabelInstanceCPU: "4", v1alpha1.LabelInstanceMemory: "16", v1alpha1.LabelInstanceMemoryPerCPU: "4",
	})
}

func TestTheCheapestShapeThatSatisfiesTheClaimIsLaunched(t *testing.T) {
	f := newFixture(t)
	asking := func(claim *karpv1.NodeClaim, memory string) *karpv1.NodeClaim {
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory), "example.com/licence": resource.MustParse("1")}
		return claim
	}
	byHand := requiring(f.claim(), v1alpha1.LabelInstanceCPU, corev1.NodeSelectorOpIn, "8")
	byHand.Labels, byHand.OwnerReferences = nil, nil
	for wanted, claim := range map[string]*karpv1.NodeClaim{
		"2-8":  f.claim("8-32", "2-8", "4-16"),
		"4-16": asking(f.claim("8-32", "2-8", "4-16"), "8Gi"),
		"8-64": requiring(byHand, v1alpha1.LabelInstanceMemory, corev1.NodeSelectorOpGt, "63"),
	} {
		want(t, "shape", f.launch(claim).Labels[corev1.LabelInstanceTypeStable], wanted)
	}
	want(t, "groups of a claim with no NodePool", len(f.instanceOf(byHand).Groups), 0)
	f.wantRefused(asking(f.claim("2-8"), "8Gi"), "NoShapeMatches")
	f.wantRefused(requiring(f.claim(), corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, "elsewhere"), "NoShapeMatches")
	f.wantRefused(requiring(f.claim(), v1alpha1.LabelProject, corev1.NodeSelectorOpIn, "another"), "NoShapeMatches")
	f.wantRefused(requiring(f.claim(), karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, "spot", "reserved"), "NoShapeMatches")
}

func TestEverySettingOfTheNodeClassReachesTheRack(t *testing.T) {
	keyID, poolID, snapshotID := uuid.NewString(), uuid.NewString(), uuid.NewString()
	f := newFixture(t, func(c *rack.Config) {
		c.JumboFrames = true
		c.SSHKeys = []rack.SSHKey{{ID: keyID, Name: "wanted", PublicKey: "ssh-ed25519 WANTED"}, {Name: "other", PublicKey: "ssh-ed25519 OTHER"}}
		c.Pools = append(c.Pools, rack.Pool{ID: poolID, Name: "public", CIDR: "203.0.113.8/30"})
		c.Snapshots = []rack.Snapshot{{ID: snapshotID, Name: "cache", Size: 10 * rack.GiB}}
	})
	f.editClass(func(c *v1alpha1.OxideNodeClass) {
		c.Spec.AutoRestartPolicy = v1alpha1.AutoRestartNever
		c.Spec.Network = v1alpha1.Network{IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}, JumboFrames: true}
		c.Spec.DataDisks = []v1alpha1.DataDisk{
			{Name: "scratch", Size: resource.MustParse("100Gi"), Type: v1alpha1.DiskLocal},
			{Name: "cache", Size: resource.MustParse("20Gi")},
		}
		c.Status.DataDisks = []v1alpha1.ResolvedDataDisk{{Name: "cache", SnapshotID: snapshotID}}
		c.Status.SSHKeys = []v1alpha1.ResolvedSSHKey{{ID: keyID}}
		c.Status.IPPools = []v1alpha1.ResolvedIPPool{{ID: poolID}}
	})
	claim := f.launch(f.claim("4-16"))
	made := f.instanceOf(claim)
	want(t, "SSH keys", made.SSHKeys, []string{"ssh-ed25519 WANTED"})
	want(t, "restart policy", made.AutoRestart, "never")
	want(t, "jumbo frames, IPv4, IPv6", []bool{made.JumboFrames, made.NICs[0].IPv4.IsValid(), made.NICs[0].IPv6.IsValid()}, []bool{true, true, true})
	want(t, "ephemeral IP is the pool's", strings.HasPrefix(made.EphemeralIPs[0].String(), "203.0.113."), true)
	want(t, "disks", []bool{made.Disks[1].Local, made.Disks[2].Local, made.Disks[2].SnapshotID == snapshotID}, []bool{true, false, true})
	serials := "[" + ownership.DiskSerial(made.Disks[1].Name) + " " + ownership.DiskSerial(made.Disks[2].Name) + "]"
	want(t, "the bootstrap knows the serials", strings.Contains(made.UserData, serials), true)
	f.remove(claim)
	f.wantOnRack(0, 0)

	f.editClass(func(c *v1alpha1.OxideNodeClass) {
		c.Spec.Network.IPFamilies, c.Status.IPPools = []corev1.IPFamily{corev1.IPv6Protocol}, nil
	})
	want(t, "an IPv6 node has IPv4", f.instanceOf(f.launch(f.claim("4-16"))).NICs[0].IPv4.IsValid(), false)
}

func TestALaunchCutOffAtAnyRequestEndsWithOneInstance(t *testing.T) {
	for cut, reached := 1, true; reached; cut++ {
		for _, restart := range []bool{false, true} {
			// The quota holds just this instance, so that it must not be counted against itself.
			f := newFixture(t, cpuQuota(4))
			claim, boundary := f.claim("4-16"), 0
			f.Rack.SetHook(func(rack.Call) error {
				if boundary++; boundary >= cut {
					return errors.New("cut off")
				}
				return nil
			})
			_, err := f.provider.Create(f.ctx, claim)
			reached = err != nil
			f.Rack.SetHook(nil)
			if f.Clock.Step(2 * time.Second); restart {
				f.restart()
			}
			want(t, "state", f.instanceOf(f.launch(claim)).State, rack.Running)
			f.wantOnRack(1, 1)
			want(t, "groups", len(f.Rack.State().Groups), 1)
		}
	}
}

func TestACreateThatTheRackCarriesOutLateIsAdopted(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("4-16")
	f.must(f.Rack.Inject(rack.Fault{Operation: "instance_create", Times: 1, Late: 3 * time.Second}))
	f.wantRetry(claim)
	_, err := f.provider.List(f.ctx)
	f.must(err)
	f.Clock.Step(5 * time.Second)
	want(t, "state", f.instanceOf(f.launch(claim)).State, rack.Running)
	f.wantOnRack(1, 1)
}

func TestAnInstanceAdoptedAfterTheNodeClassChangedDrifts(t *testing.T) {
	for reason, change := range map[karpcloud.DriftReason]func(*v1alpha1.OxideNodeClass){
		"":              func(*v1alpha1.OxideNodeClass) {},
		drift.Image:     func(c *v1alpha1.OxideNodeClass) { c.Status.Image.ID = uuid.NewString() },
		drift.Subnet:    func(c *v1alpha1.OxideNodeClass) { c.Status.Subnets[0] = subnet("other") },
		drift.NodeClass: func(c *v1alpha1.OxideNodeClass) { c.Spec.BootDisk.Size = resource.MustParse("50Gi") },
	} {
		f := newFixture(t)
		claim := f.claim("4-16")
		f.must(f.Rack.Inject(rack.Fault{Operation: "instance_create", Times: 1, LoseReply: true}))
		f.wantRetry(claim)
		f.editClass(change)
		f.restart()
		got, err := f.provider.IsDrifted(f.ctx, f.launch(claim))
		f.must(err)
		want(t, "drift", got, reason)
	}
}

func TestALaunchFollowsARenamedVPCAndSubnet(t *testing.T) {
	f := newFixture(t)
	subnets, err := f.Client.VPCSubnetList(f.ctx, "default")
	f.must(err)
	resolveTo := func(id, name string) {
		f.editClass(func(c *v1alpha1.OxideNodeClass) {
			c.Status.Subnets = []v1alpha1.ResolvedSubnet{{ID: id, VPC: name, Name: name}}
		})
	}
	resolveTo(subnets[0].ID, "former")
	claim := f.launch(f.claim("4-16"))
	want(t, "subnet", f.instanceOf(claim).NICs[0].Subnet, "default")

	resolveTo(subnets[0].ID, "default")
	reason, err := f.provider.IsDrifted(f.ctx, claim)
	f.must(err)
	want(t, "drift once the status has the new names", reason, "")

	resolveTo(uuid.NewString(), "deleted")
	f.wantRefused(f.claim("4-16"), "LaunchRejected")
}

func TestAStrangerWithOurNameIsNeitherAdoptedNorDeleted(t *testing.T) {
	f := newFixture(t)
	first, second := f.claim("4-16"), f.claim("4-16")
	_, err := f.Rack.AddInstance(rack.InstanceSpec{Name: markOf(first).InstanceName(), Stopped: true})
	f.must(err)
	_, err = f.Rack.AddDisk(rack.DiskSpec{Name: markOf(second).BootDiskName()})
	f.must(err)
	for _, claim := range []*karpv1.NodeClaim{first, second} {
		f.wantRefused(claim, "NameTaken")
		f.remove(claim)
	}
	f.wantOnRack(1, 1)
}

func TestAnInstanceStuckInCreatingIsGivenUpWhileOthersLaunch(t *testing.T) {
	f := newFixture(t)
	f.config.MaxConcurrent = 1
	f.restart()
	stuck := f.claim("4-16")
	f.must(f.Rack.Stick(rack.Stuck{State: rack.Creating, Times: 1}))
	f.wantRetry(stuck)
	f.launch(f.claim("4-16"))
	want(t, "started", f.settle(f.launch(stuck), f.Clock.Step), false)
	f.events.Want(t, "InstanceStuck", "is creating")
	f.launch(f.claim("4-16"))
}

func TestAnInstanceStuckInStartingCountsAsLaunchedAndCanBeRemoved(t *testing.T) {
	f := newFixture(t)
	f.must(f.Rack.Stick(rack.Stuck{State: rack.Starting}))
	claim := f.launch(f.claim("4-16"))
	want(t, "state", f.instanceOf(claim).State, rack.Starting)
	f.remove(claim)
	f.wantOnRack(0, 0)
}

func TestALaunchThatKeepsFailingIsGivenUpAndRemoved(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("4-16")
	f.must(f.Rack.Inject(rack.Fault{Operation: "instance_start", Status: 503}))
	f.wantRetry(claim)
	f.Clock.Step(time.Minute)
	f.wantRetry(claim)
	f.wantOnRack(1, 1)
	f.Clock.Step(time.Minute)
	f.wantRefused(claim, "LaunchTimedOut")
	f.wantOnRack(0, 0)
}

func TestLaunchesWaitForAnEditToBeResolvedButNotForABrokenNodeClass(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("4-16")
	f.must(f.Rack.Inject(rack.Fault{Operation: "instance_create", Times: 1, LoseReply: true}))
	f.wantRetry(claim)
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Generation++ })
	f.wantRetry(claim)
	f.editClass(func(c *v1alpha1.OxideNodeClass) {
		c.StatusConditions().SetFalse(v1alpha1.ConditionImageReady, "NoImage", "none")
	})
	if _, err := f.provider.Create(f.ctx, claim); !karpcloud.IsNodeClassNotReadyError(err) {
		t.Errorf("Create = %v, want a NodeClass that is not ready", err)
	}
	f.wantOnRack(0, 0)
}

func TestNothingLaunchesWhileReadyIsFalseWhateverTheOtherConditionsSay(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("4-16")
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.StatusConditions().SetFalse("Ready", "Held", "held") })
	if _, err := f.provider.Create(f.ctx, claim); !karpcloud.IsNodeClassNotReadyError(err) {
		t.Errorf("Create = %v, want a NodeClass that is not ready", err)
	}
	f.wantOnRack(0, 0)
}

// launchTogether returns how many of the claims launched. The others must have been refused.
func (f *fixture) launchTogether(count int, instanceType string) int {
	var launched atomic.Int64
	var group sync.WaitGroup
	for range count {
		claim := f.claim(instanceType)
		group.Go(func() {
			if _, err := f.provider.Create(f.ctx, claim); err == nil {
				launched.Add(1)
			} else if !karpcloud.IsInsufficientCapacityError(err) {
				f.t.Error(err)
			}
		})
	}
	group.Wait()
	return int(launched.Load())
}

func TestConcurrentLaunchesAreCapped(t *testing.T) {
	f := newFixture(t)
	f.config.MaxConcurrent = 3
	f.restart()
	var mu sync.Mutex
	var running, most int
	full := make(chan struct{})
	f.Rack.SetHook(func(call rack.Call) error {
		mu.Lock()
		if call.Operation == "instance_start" && call.Done {
			running--
		}
		begins := call.Operation == "instance_create" && !call.Done
		if begins {
			if running++; running == 3 && most < 3 {
				close(full)
			}
			most = max(most, running)
		}
		mu.Unlock()
		if begins {
			<-full
		}
		return nil
	})
	want(t, "launched", f.launchTogether(20, "2-8"), 20)
	want(t, "most at once", most, 3)
}

func TestTheRackDoesNotRestartAnInstanceWithALocalDisk(t *testing.T) {
	for diskType, policy := range map[v1alpha1.DiskType]string{v1alpha1.DiskLocal: "never", v1alpha1.DiskDistributed: "best_effort"} {
		f := newFixture(t)
		f.editClass(func(c *v1alpha1.OxideNodeClass) {
			c.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "data", Size: resource.MustParse("20Gi"), Type: diskType}}
		})
		want(t, "restart policy", f.instanceOf(f.launch(f.claim("4-16"))).AutoRestart, policy)
	}
}
