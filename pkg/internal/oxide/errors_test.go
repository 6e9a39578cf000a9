package oxide_test

import (
	"net/http"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

const absentID = "6f1c0d0e-6a53-4a0b-9d0c-0b5f0a3c7e11"

var owner = ownership.Mark{Cluster: "c", Kind: ownership.NodeClaim, Name: "claim", UID: "uid"}

func TestRefusalsOfALaunchAreTold(t *testing.T) {
	for _, tc := range []struct {
		name string
		rack func(*rack.Config)
		spec func(*oxide.InstanceCreate)
		want oxide.Class
	}{
		{"vCPU quota", func(c *rack.Config) { c.Quota.CPUs = 1 }, nil, oxide.Quota},
		{"memory quota", func(c *rack.Config) { c.Quota.Memory = rack.GiB }, nil, oxide.Quota},
		{"storage quota", func(c *rack.Config) { c.Quota.Storage = rack.GiB }, nil, oxide.Quota},
		{"larger than a sled", nil, func(s *oxide.InstanceCreate) { s.CPUs = 200 }, oxide.NoSled},
		{"unknown subnet", nil, func(s *oxide.InstanceCreate) { s.NIC.Subnet = "none" }, oxide.Missing},
		{"bad memory", nil, func(s *oxide.InstanceCreate) { s.Memory++ }, oxide.Refused},
		{
			"empty pool", func(c *rack.Config) { c.Pools[0].Size = 1 },
			func(s *oxide.InstanceCreate) { s.EphemeralIPs = []oxide.PoolSelector{{}} }, oxide.PoolEmpty,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			env := oxidetest.New(t, func(c *rack.Config) {
				if tc.rack != nil {
					tc.rack(c)
				}
			})
			spec := oxidetest.Spec(owner)
			if tc.spec != nil {
				tc.spec(&spec)
			}
			instance, err := env.Client.InstanceCreate(t.Context(), spec)
			if err == nil {
				_, err = env.Client.InstanceStart(t.Context(), instance.ID)
			}
			if got := oxide.ClassOf(err); got != tc.want {
				t.Errorf("got %q (%v), want %q", got, err, tc.want)
			}
		})
	}
}

func TestATakenNameIsExists(t *testing.T) {
	env := oxidetest.New(t)
	env.Launch(t, oxidetest.Spec(owner))
	if _, err := env.Client.InstanceCreate(t.Context(), oxidetest.Spec(owner)); !oxide.IsExists(err) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheObjectsOwnNotFoundIsGone(t *testing.T) {
	inject := func(fault rack.Fault) func(*rack.Rack) error {
		return func(r *rack.Rack) error { return r.Inject(fault) }
	}
	for _, tc := range []struct {
		name    string
		trouble func(*rack.Rack) error
		want    oxide.Class
	}{
		{"no trouble", func(*rack.Rack) error { return nil }, oxide.Gone},
		{"lost project access", func(r *rack.Rack) error { r.SetProjectAccess(false); return nil }, oxide.NoAccess},
		{"revoked token", func(r *rack.Rack) error { return r.RevokeToken(r.Token()) }, oxide.NoAccess},
		{"project unreadable for now", inject(rack.Fault{Operation: "project_view", Status: http.StatusServiceUnavailable}), oxide.RetryLater},
		{"outage", inject(rack.Fault{Status: http.StatusServiceUnavailable}), oxide.RetryLater},
		{"throttled", inject(rack.Fault{Status: http.StatusTooManyRequests}), oxide.RetryLater},
		{"connection dropped", inject(rack.Fault{Drop: true}), oxide.RetryLater},
		{"404 of a route", inject(rack.Fault{Operation: "instance_view", Status: http.StatusNotFound, Code: "Not Found", Message: "Not Found"}), oxide.Refused},
		{
			"404 of something else",
			inject(rack.Fault{Operation: "instance_view", Status: http.StatusNotFound, Code: "ObjectNotFound", Message: `not found: silo with id "x"`}),
			oxide.Missing,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			env := oxidetest.New(t)
			oxidetest.Must(t, tc.trouble(env.Rack))
			for _, nameOrID := range []string{absentID, "absent"} {
				if _, err := env.Client.InstanceView(t.Context(), nameOrID); oxide.ClassOf(err) != tc.want {
					t.Errorf("%s: got %q (%v), want %q", nameOrID, oxide.ClassOf(err), err, tc.want)
				}
			}
		})
	}
}

func TestEveryOwnedKindCanBeGone(t *testing.T) {
	client, ctx := oxidetest.New(t).Client, t.Context()
	for _, err := range []error{
		client.InstanceDelete(ctx, absentID), client.DiskDelete(ctx, absentID),
		client.FloatingIPDelete(ctx, absentID), client.ExternalSubnetDelete(ctx, absentID), client.AntiAffinityGroupDelete(ctx, absentID),
	} {
		if !oxide.IsGone(err) {
			t.Errorf("got %v, want gone", err)
		}
	}
}

func TestASilentSledIsRecognised(t *testing.T) {
	env := oxidetest.New(t)
	instance := env.Launch(t, oxidetest.Spec(owner))
	placed, _ := env.Rack.Instance(instance.ID)
	oxidetest.Must(t, env.Rack.SilenceSled(placed.Sled))
	if _, err := env.Client.InstanceStop(t.Context(), instance.ID); !oxide.IsSledUnreachable(err) || !oxide.IsRetryLater(err) {
		t.Errorf("got %v", err)
	}
}
