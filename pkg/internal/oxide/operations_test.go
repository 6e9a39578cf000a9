package oxide_test

import (
	"slices"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func TestAnInstanceIsCreatedStoppedWithJustWhatWasAskedFor(t *testing.T) {
	env := oxidetest.New(t, func(c *rack.Config) {
		c.SSHKeys = []rack.SSHKey{{Name: "laptop", PublicKey: "ssh-ed25519 AAAA"}}
		c.Snapshots = []rack.Snapshot{{Name: "cache", Size: rack.GiB}}
	})
	ctx := t.Context()
	images, err := env.Client.ImageList(ctx, oxide.SiloImages)
	oxidetest.Must(t, err)
	snapshots, err := env.Client.SnapshotList(ctx)
	oxidetest.Must(t, err)
	snapshot := snapshots[0]
	spec := oxidetest.Spec(owner)
	spec.UserData = []byte("#cloud-config\n")
	spec.BootDisk.ImageID = images[0].ID
	spec.DataDisks = []oxide.DiskCreate{
		{Name: "local", Size: oxide.GiB, Local: true},
		{Name: "restored", Size: oxide.GiB, SnapshotID: snapshot.ID},
	}
	instance, err := env.Client.InstanceCreate(ctx, spec)
	oxidetest.Must(t, err)

	got, _ := env.Rack.Instance(instance.ID)
	if got.State != rack.Stopped || len(got.SSHKeys) != 0 || got.UserData != "#cloud-config\n" || instance.Type() != "2-4" {
		t.Errorf("got %+v", got)
	}
	if len(got.Disks) != 3 || got.Image.Name != "ubuntu-k8s" || !got.Disks[1].Local || got.Disks[2].SnapshotID != snapshot.ID {
		t.Errorf("got the disks %+v", got.Disks)
	}
}

func TestNICsHaveTheFamiliesAskedFor(t *testing.T) {
	for stack, want := range map[oxide.IPStack][]oxide.IPVersion{
		oxide.IPv4Only:  {oxide.IPv4},
		oxide.IPv6Only:  {oxide.IPv6},
		oxide.DualStack: {oxide.IPv4, oxide.IPv6},
	} {
		env := oxidetest.New(t)
		spec := oxidetest.Spec(owner)
		spec.NIC.Stack = stack
		nics, err := env.Client.InstanceNetworkInterfaceList(t.Context(), env.Launch(t, spec).ID)
		oxidetest.Must(t, err)
		var got []oxide.IPVersion
		for _, ip := range nics[0].IPs {
			got = append(got, oxide.VersionOf(ip))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v", stack, got)
		}
	}
}

func TestFirewallRulesSurviveARewrite(t *testing.T) {
	env := oxidetest.New(t)
	rules, err := env.Client.VPCFirewallRulesView(t.Context(), "default")
	oxidetest.Must(t, err)
	_, err = env.Client.VPCFirewallRulesUpdate(t.Context(), "default", rules)
	oxidetest.Must(t, err)
	if changed := env.Rack.Leftovers(); len(rules) != 3 || len(changed) > 0 {
		t.Errorf("of %d rules, %v changed", len(rules), changed)
	}
}

func TestTheSerialConsoleGivesItsTail(t *testing.T) {
	env := oxidetest.New(t)
	instance := env.Launch(t, oxidetest.Spec(owner))
	oxidetest.Must(t, env.Rack.WriteConsole(instance.ID, "first\nlast\n"))
	if got, err := env.Client.InstanceSerialConsole(t.Context(), instance.ID, 5); string(got) != "last\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRegionAndZoneDefaultToTheSilo(t *testing.T) {
	r := oxidetest.New(t).Rack
	cfg := configFor(r, "http://127.0.0.1")
	cfg.Zone = "row-4"
	identity, err := newClient(t, cfg, oxide.WithTransport(r)).Identity(t.Context())
	if err != nil || identity.Region != "sim" || identity.Zone != "row-4" {
		t.Errorf("got %+v, %v", identity, err)
	}
}

func TestTokenExpiry(t *testing.T) {
	env := oxidetest.New(t)
	if got, err := env.Client.TokenExpiry(t.Context()); !got.IsZero() || err != nil {
		t.Errorf("for a token that lives for ever: got %s, %v", got, err)
	}
	want := env.Clock.Now().Add(time.Hour)
	cfg := configFor(env.Rack, "http://127.0.0.1")
	cfg.Token = oxide.Token(env.Rack.AddToken(env.Rack.Config().Roles, want))
	if got, err := newClient(t, cfg, oxide.WithTransport(env.Rack)).TokenExpiry(t.Context()); !got.Equal(want) || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
