package cloudprovider_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/start"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

// Karpenter's pauses: before it calls Create again, and at most between a change and its next plan for a pending pod.
const (
	retryPause = 2 * time.Second
	planPause  = 11 * time.Second
)

// slowFixture is a fixture in which calls take time and deadlines pass, on the simulated time of synctest.
type slowFixture struct {
	*fixture
	registry *prometheus.Registry
}

func withSlowRack(t *testing.T, test func(*slowFixture), changes ...func(*rack.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &slowFixture{fixture: newFixture(t)}
		cfg := rack.DefaultConfig()
		for _, change := range changes {
			change(&cfg)
		}
		f.Rack, f.config.Clock = racktest.New(t, cfg, clock.RealClock{}), clock.RealClock{}
		f.class.Status.Image.ID = f.Rack.State().Images[0].ID
		f.must(f.config.Kube.Update(f.ctx, f.class))
		f.restart()
		// The calls that the provider has left must end too.
		defer time.Sleep(2 * time.Hour)
		test(f)
	})
}

// detached lets a client leave a call that the rack goes on with, as over a network.
type detached struct{ rack *rack.Rack }

func (d detached) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	var resp *http.Response
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		resp, err = d.rack.RoundTrip(req.WithContext(context.WithoutCancel(req.Context()))) //nolint:bodyclose // The caller does.
	}()
	select {
	case <-done:
		return resp, err
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (f *slowFixture) restart() {
	rackClient, err := oxide.New(oxide.Config{Host: "http://127.0.0.1", Token: oxide.Token(f.Rack.Token()), Project: f.Rack.Project()},
		oxide.WithTransport(detached{f.Rack}), oxide.WithReadRetries(0))
	f.must(err)
	f.registry = prometheus.NewRegistry()
	f.config.Inventory, f.config.Registerer = inventory.New(rackClient, f.config.Clock), f.registry
	f.provider = cloudprovider.New(f.config)
}

func (f *slowFixture) claim(instanceTypes ...string) *karpv1.NodeClaim {
	f.Clock.SetTime(time.Now())
	return f.fixture.claim(instanceTypes...)
}

// create calls Create as Karpenter does, until the claim no longer halts planning. It reports whether it launched.
func (f *slowFixture) create(claim *karpv1.NodeClaim) bool {
	for {
		created, err := f.provider.Create(f.ctx, claim)
		if karpcloud.IsInsufficientCapacityError(err) {
			return false
		}
		if err == nil {
			claim.Finalizers = []string{karpv1.TerminationFinalizer}
			f.must(f.config.Kube.Create(f.ctx, lifecycle.PopulateNodeClaimDetails(claim, created)))
			return true
		}
		time.Sleep(retryPause)
	}
}

// queued launches a claim whose start must then be queued.
func (f *slowFixture) queued(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	f.t.Helper()
	if !f.create(claim) || !instance.AwaitsStart(claim) {
		f.t.Fatalf("the start of %s is not queued", claim.Name)
	}
	return claim
}

// settle runs the start controller until it is done with a claim, and reports whether the claim has survived.
func (f *fixture) settle(claim *karpv1.NodeClaim, wait func(time.Duration)) bool {
	f.t.Helper()
	controller := start.NewController(start.Config{
		Kube: f.config.Kube, Launcher: f.provider.Launcher, Offerings: f.provider.Offerings, Recorder: f.events, ClusterID: clusterID,
	})
	for range 500 {
		err := f.config.Kube.Get(f.ctx, client.ObjectKeyFromObject(claim), claim)
		f.must(client.IgnoreNotFound(err))
		if alive := err == nil && claim.DeletionTimestamp.IsZero(); !alive || !instance.AwaitsStart(claim) {
			return alive
		}
		if result, err := controller.Reconcile(f.ctx, claim); err != nil || !result.IsZero() {
			wait(max(result.RequeueAfter, time.Second))
		}
	}
	f.t.Fatalf("the start of %s is still queued", claim.Name)
	return false
}

// run takes a claim as far as it gets, and reports whether its instance has started.
func (f *slowFixture) run(claim *karpv1.NodeClaim) bool {
	return f.create(claim) && f.settle(claim, time.Sleep)
}

// provision launches claims for one pending pod until one starts, and returns that.
func (f *slowFixture) provision() *karpv1.NodeClaim {
	f.t.Helper()
	for range 100 {
		if claim := f.claim("2-8"); f.run(claim) {
			return claim
		}
		time.Sleep(planPause)
	}
	f.t.Fatal("no launch starts")
	return nil
}

func (f *slowFixture) remove(claim *karpv1.NodeClaim) {
	f.t.Helper()
	for began := time.Now(); !karpcloud.IsNodeClaimNotFoundError(f.provider.Delete(f.ctx, claim)); time.Sleep(5 * time.Second) {
		if time.Since(began) > time.Hour {
			f.t.Fatalf("%s is still there", claim.Name)
		}
	}
}

// counted sums a counter's series.
func (f *slowFixture) counted(name string) (sum float64) {
	families, err := f.registry.Gather()
	f.must(err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == name {
				sum += metric.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func (f *slowFixture) wantWithin(what string, began time.Time, limit time.Duration) {
	f.t.Helper()
	if took := time.Since(began); took > limit {
		f.t.Errorf("%s took %s, more than %s", what, took, limit)
	}
}
