package cloudprovider_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
)

func slowStop(c *rack.Config) { c.Latency.Stop = 40 * time.Second }

func TestARemovalTakesThreeWritesAndEndsWhenTheDiskIsGone(t *testing.T) {
	f := newFixture(t, slowStop)
	claim := f.launch(f.claim("4-16"))
	f.Rack.ResetRequests()
	for range 8 {
		want(t, "gone while stopping", f.deleteStep(claim), false)
	}
	f.must(f.Rack.Inject(rack.Fault{Operation: "disk_delete", Times: 1, Status: 503}))
	f.Clock.Step(5 * time.Second)
	if err := f.provider.Delete(f.ctx, claim); err == nil || karpcloud.IsNodeClaimNotFoundError(err) {
		t.Errorf("Delete = %v while the disk is left", err)
	}
	f.wantOnRack(0, 1)
	want(t, "gone", f.deleteStep(claim), true)
	f.wantOnRack(0, 0)
	want(t, "writes, with the one that failed", f.Rack.Requests().Writes().Total(), 3+1)

	f.Rack.ResetRequests()
	want(t, "gone when asked again", f.deleteStep(claim), true)
	want(t, "requests", f.Rack.Requests().Total(), 0)
}

func TestRemovalsShareTheirReads(t *testing.T) {
	f := newFixture(t)
	var claims []*karpv1.NodeClaim
	for range 50 {
		claims = append(claims, f.launch(f.claim("2-8")))
	}
	f.Rack.ResetRequests()
	for range 3 {
		f.Clock.Step(5 * time.Second)
		for _, claim := range claims {
			f.must(karpcloud.IgnoreNodeClaimNotFoundError(f.provider.Delete(f.ctx, claim)))
		}
	}
	f.wantOnRack(0, 0)
	writes := f.Rack.Requests().Writes().Total()
	want(t, "writes", writes, 3*50)
	want(t, "reads are at most four lists", f.Rack.Requests().Total()-writes <= 8, true)
}

func TestARemovalCutOffAtAnyRequestLeavesOnlyWhatIsNotOurs(t *testing.T) {
	for cut, reached := 1, true; reached; cut++ {
		f := newFixture(t)
		claim, boundary := f.launch(f.claim("4-16")), 0
		_, err := f.Rack.AddDisk(rack.DiskSpec{Name: "workload"})
		f.must(err)
		f.Rack.SetHook(func(rack.Call) error {
			if boundary++; boundary >= cut {
				return errors.New("cut off")
			}
			return nil
		})
		for err == nil {
			f.Clock.Step(5 * time.Second)
			err = f.provider.Delete(f.ctx, claim)
		}
		reached = !karpcloud.IsNodeClaimNotFoundError(err)
		f.Rack.SetHook(nil)
		f.restart()
		f.remove(claim)
		f.wantOnRack(0, 1)
	}
}

func TestARemovalActsOnEachStateThatItSees(t *testing.T) {
	f := newFixture(t, slowStop)
	claim := f.launch(f.claim("4-16"))
	id := f.instanceOf(claim).ID
	f.deleteStep(claim)
	f.deleteStep(claim)
	want(t, "stops while stopping", f.requests("instance_stop"), 1)
	f.must(f.Rack.ForceState(id, rack.Failed))
	f.must(f.Rack.ForceState(id, rack.Running))
	f.deleteStep(claim)
	want(t, "stops and deletes once it is back", []int{f.requests("instance_stop"), f.requests("instance_delete")}, []int{2, 0})
	f.must(f.Rack.ForceState(id, rack.Failed))
	want(t, "gone", f.deleteStep(claim), true)
	want(t, "stops and deletes", []int{f.requests("instance_stop"), f.requests("instance_delete")}, []int{3, 1})
}

func TestTheDisksOfAVanishedInstanceAreRemoved(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	id := f.instanceOf(claim).ID
	f.must(f.Rack.PowerOff(id))
	f.must(f.Client.InstanceDelete(f.ctx, id))
	f.Clock.Step(time.Minute)
	for _, providerID := range []string{claim.Status.ProviderID, "aws:///i-123"} {
		if _, err := f.provider.Get(f.ctx, providerID); !karpcloud.IsNodeClaimNotFoundError(err) {
			t.Errorf("Get(%s) = %v, want not found", providerID, err)
		}
	}
	listed, err := f.provider.List(f.ctx)
	f.must(err)
	want(t, "listed", len(listed), 0)
	f.remove(claim)
	f.wantOnRack(0, 0)
}

func TestAHolderIsStoppedOnceItsAddressHasMovedOrTimeIsUp(t *testing.T) {
	for moved, steps := range map[bool]int{true: 1, false: 3} {
		f := newFixture(t)
		claim := f.launch(f.claim("4-16"))
		_, err := f.Rack.AddFloatingIP(rack.Address{Name: "web", Instance: f.instanceOf(claim).ID})
		f.must(err)
		for range steps {
			f.deleteStep(claim)
		}
		want(t, "stops while it holds the address", f.requests("instance_stop"), 0)
		if moved {
			f.must(f.Rack.MoveFloatingIP("web", ""))
		}
		f.deleteStep(claim)
		want(t, "stops", f.requests("instance_stop"), 1)
	}
}

func TestTheHolderOfARoutedAddressGetsTheSameTime(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	_, err := f.Rack.AddExternalSubnet(rack.ExternalSubnetSpec{Name: "web", PrefixLength: 32, Instance: f.instanceOf(claim).ID})
	f.must(err)
	for range 3 {
		f.deleteStep(claim)
	}
	want(t, "stops while it holds the address", f.requests("instance_stop"), 0)
	f.deleteStep(claim)
	want(t, "stops", f.requests("instance_stop"), 1)
}

func TestAnInstanceOnASilentSledIsReportedAndTriedAgain(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	sled := f.instanceOf(claim).Sled
	f.must(f.Rack.SilenceSled(sled))
	f.wantNotGone(claim)
	f.events.Want(t, "SledUnreachable", "keeps trying")
	f.must(f.Rack.RestoreSled(sled))
	f.remove(claim)
	f.wantOnRack(0, 0)
}

// wantNotGone requires Delete to fail, and neither Get nor List to say that the instance is gone.
func (f *fixture) wantNotGone(claim *karpv1.NodeClaim) {
	f.t.Helper()
	f.Clock.Step(time.Minute)
	if _, err := f.provider.Get(f.ctx, claim.Status.ProviderID); karpcloud.IsNodeClaimNotFoundError(err) {
		f.t.Errorf("Get = %v", err)
	}
	if listed, err := f.provider.List(f.ctx); err == nil && (len(listed) != 1 || listed[0].Status.ProviderID != claim.Status.ProviderID) {
		f.t.Errorf("List = %v", listed)
	}
	if err := f.provider.Delete(f.ctx, claim); err == nil || karpcloud.IsNodeClaimNotFoundError(err) {
		f.t.Errorf("Delete = %v", err)
	}
}

func TestTroubleWithTheAPINeverReadsAsGone(t *testing.T) {
	for name, spoil := range map[string]func(*rack.Rack) error{
		"dropped connections": func(r *rack.Rack) error { return r.Inject(rack.Fault{Drop: true}) },
		"503":                 func(r *rack.Rack) error { return r.Inject(rack.Fault{Status: 503}) },
		"a proxy's 404":       func(r *rack.Rack) error { return r.Inject(rack.Fault{Status: 404, Code: "Not Found"}) },
		"a revoked token":     func(r *rack.Rack) error { return r.RevokeToken(r.Token()) },
		"lost project access": func(r *rack.Rack) error { r.SetProjectAccess(false); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			claim := f.launch(f.claim("4-16"))
			f.must(spoil(f.Rack))
			f.wantNotGone(claim)
			f.restart()
			f.wantNotGone(claim)
			want(t, "state", f.instanceOf(claim).State, rack.Running)
		})
	}
}

func TestARotatedTokenIsUsedWithoutARestart(t *testing.T) {
	f := newFixture(t)
	tokenFile := filepath.Join(t.TempDir(), "token")
	f.must(os.WriteFile(tokenFile, []byte(f.Rack.Token()), 0o600))
	rackClient, err := oxide.New(oxide.Config{Host: "http://127.0.0.1", TokenFile: tokenFile, Project: f.Rack.Project()}, oxide.WithTransport(f.Rack))
	f.must(err)
	f.config.Inventory = inventory.New(rackClient, f.Clock)
	f.provider = cloudprovider.New(f.config)
	running := f.launch(f.claim("4-16"))

	f.must(f.Rack.RevokeToken(f.Rack.Token()))
	f.wantNotGone(running)
	pending := f.claim("4-16")
	f.wantRetry(pending)

	f.must(os.WriteFile(tokenFile, []byte(f.Rack.AddToken(f.Rack.Config().Roles, time.Time{})+"\n"), 0o600))
	f.Clock.Step(10 * time.Second)
	f.launch(pending)
	f.remove(running)
	f.wantOnRack(1, 1)
}

func TestAnInstanceUnderAnotherClusterIDExistsAndIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	f.must(f.Rack.PowerOff(f.instanceOf(claim).ID))
	f.config.ClusterID = "rebuilt"
	f.restart()
	f.wantNotGone(claim)
	f.events.Want(t, "InstanceNotOurs", "set OXIDE_CLUSTER_ID=ours")
	want(t, "Reboot fails for good", karpcloud.IsNodeRebootFailedError(f.provider.Reboot(f.ctx, claim, "op")), true)
	f.wantOnRack(1, 1)
}

func TestOnlyARestoredClaimMayRemoveAnInstanceMarkedWithAnotherUID(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	impostor := f.claim("4-16")
	impostor.Status = claim.Status
	f.wantNotGone(impostor)
	claim.UID = "restored"
	f.remove(claim)
	f.wantOnRack(0, 0)
}

func TestACreateThatLandsDuringTheRemovalIsRemovedToo(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("4-16")
	f.must(f.Rack.Inject(rack.Fault{Operation: "instance_create", Times: 1, Late: 3 * time.Minute}))
	f.wantRetry(claim)
	claim = f.launch(claim)
	f.must(f.Rack.Inject(rack.Fault{Operation: "disk_delete", Times: 1, LoseReply: true}))
	for f.provider.Delete(f.ctx, claim) == nil {
		f.Clock.Step(5 * time.Second)
	}
	f.wantOnRack(0, 0)
	f.Clock.Step(3 * time.Minute)
	f.wantOnRack(1, 1)
	f.remove(claim)
	f.wantOnRack(0, 0)
}
