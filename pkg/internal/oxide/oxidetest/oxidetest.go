// Package oxidetest gives tests a simulated rack with a client. Only tests may import it.
package oxidetest

import (
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Env is a rack on a fake clock, and one process's view of it.
type Env struct {
	Rack      *rack.Rack
	Clock     *clocktesting.FakeClock
	Client    *oxide.Client
	Inventory *inventory.Inventory
}

// New starts the default rack, changed by the given functions.
func New(t testing.TB, changes ...func(*rack.Config)) *Env {
	t.Helper()
	cfg := rack.DefaultConfig()
	for _, change := range changes {
		change(&cfg)
	}
	env := &Env{Clock: clocktesting.NewFakeClock(time.Now().Truncate(time.Second))}
	env.Rack = racktest.New(t, cfg, env.Clock)
	env.Restart(t)
	return env
}

// Restart replaces the client and the inventory, as a new process would have them.
func (e *Env) Restart(t testing.TB) {
	t.Helper()
	e.Client = Client(t, e.Rack)
	e.Inventory = inventory.New(e.Client, e.Clock)
}

// Client returns an in-process client that never sleeps: it has no rate limit and does not retry.
func Client(t testing.TB, r *rack.Rack) *oxide.Client {
	t.Helper()
	client, err := oxide.New(
		oxide.Config{Host: "http://127.0.0.1", Token: oxide.Token(r.Token()), Project: r.Project()},
		oxide.WithTransport(racktest.Transport(t, r)), oxide.WithReadRetries(0))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// Spec describes a small instance of owner's, with a blank boot disk.
func Spec(owner ownership.Mark) oxide.InstanceCreate {
	return oxide.InstanceCreate{
		Name:        owner.InstanceName(),
		Hostname:    owner.InstanceName(),
		Description: owner.String(),
		CPUs:        2,
		Memory:      4 * oxide.GiB,
		BootDisk:    oxide.DiskCreate{Name: owner.BootDiskName(), Description: owner.String(), Size: 10 * oxide.GiB},
		NIC:         oxide.NICCreate{VPC: "default", Subnet: "default", Stack: oxide.IPv4Only},
	}
}

// Launch creates and starts an instance behind the inventory's back, and returns it as it then is.
func (e *Env) Launch(t testing.TB, spec oxide.InstanceCreate) oxide.Instance {
	t.Helper()
	instance, err := e.Client.InstanceCreate(t.Context(), spec)
	if err == nil {
		_, err = e.Client.InstanceStart(t.Context(), instance.ID)
	}
	if err == nil {
		instance, err = e.Client.InstanceView(t.Context(), instance.ID)
	}
	if err != nil {
		t.Fatal(err)
	}
	return instance
}

// Must ends the test on an error of its set-up.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
