package inventory_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func TestAnExternalSubnetsWritesShowAtOnce(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	inv := env.Inventory
	_, err := inv.ExternalSubnets.List(ctx, 0)
	oxidetest.Must(t, err)
	holder, err := inv.CreateInstance(ctx, oxidetest.Spec(ownership.Mark{Cluster: "c", Kind: ownership.NodeClaim, Name: "claim", UID: "uid"}))
	oxidetest.Must(t, err)
	subnet, err := inv.CreateExternalSubnet(ctx, oxide.ExternalSubnetCreate{Name: "web", PrefixLength: oxide.IPv4.Bits()})
	oxidetest.Must(t, err)
	expect := func(after, instanceID string, err error) {
		t.Helper()
		oxidetest.Must(t, err)
		if got, _ := inv.ExternalSubnets.Peek(subnet.ID); got.InstanceID != instanceID || !got.Subnet.IsSingleIP() {
			t.Errorf("after %s: got %+v, want the holder %q", after, got, instanceID)
		}
	}
	_, err = inv.AttachExternalSubnet(ctx, subnet.ID, holder.ID)
	expect("an attach", holder.ID, err)

	oxidetest.Must(t, env.Rack.Inject(rack.Fault{Operation: "external_subnet_detach", LoseReply: true, Times: 1}))
	if _, err = inv.DetachExternalSubnet(ctx, subnet.ID); !oxide.IsRetryLater(err) {
		t.Fatalf("a lost reply gave %v", err)
	}
	_, err = inv.DetachExternalSubnet(ctx, subnet.ID)
	expect("a repeated detach", "", err)

	_, err = inv.AttachExternalSubnet(ctx, subnet.ID, holder.ID)
	expect("another attach", holder.ID, err)
	expect("the holder's deletion", "", inv.DeleteInstance(ctx, holder.ID))

	oxidetest.Must(t, inv.DeleteExternalSubnet(ctx, subnet.ID))
	if left, err := inv.ExternalSubnets.List(ctx, time.Hour); err != nil || len(left) > 0 {
		t.Errorf("after its deletion: got %v, %v", left, err)
	}
}

func TestRefusalsOfAnExternalSubnetAreTold(t *testing.T) {
	env := oxidetest.New(t, func(c *rack.Config) {
		c.SubnetPools[0].CIDR = "192.0.2.0/24"
		c.ExternalSubnets = []rack.ExternalSubnetSpec{{Name: "taken", Subnet: "192.0.2.0/25"}}
	})
	for want, spec := range map[oxide.Class]oxide.ExternalSubnetCreate{
		"":              {Name: "a", Subnet: netip.MustParsePrefix("192.0.2.200/32")},
		oxide.PoolEmpty: {Name: "b", PrefixLength: 24},
		oxide.Missing:   {Name: "c", PrefixLength: 32, Pool: oxide.PoolSelector{Pool: "none"}},
		oxide.Refused:   {Name: "d", Subnet: netip.MustParsePrefix("192.0.2.1/32")},
		oxide.Exists:    {Name: "taken", PrefixLength: 32},
	} {
		if _, err := env.Inventory.CreateExternalSubnet(t.Context(), spec); oxide.ClassOf(err) != want {
			t.Errorf("%s: got %q (%v), want %q", spec.Name, oxide.ClassOf(err), err, want)
		}
	}
}
