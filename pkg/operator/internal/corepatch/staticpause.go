package corepatch

import (
	"context"
	"fmt"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	static "sigs.k8s.io/karpenter/pkg/controllers/static/provisioning"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

// staticPause is the pace at which Karpenter retries for a pending pod.
const staticPause = 10 * time.Second

// PauseStaticNodePools returns a client that gives a static NodePool no new claim just after a refusal.
//
// The controller of static NodePools makes a claim whenever one is missing, without looking whether anything is
// available (pkg/controllers/static/provisioning). On a full rack each is refused and deleted at once, which wakes the
// controller again: a loop as fast as the API server allows. An error from Create makes it back off instead.
func PauseStaticNodePools(kube client.Client, lastRefusal func(nodePool string) time.Time, clk clock.PassiveClock) client.Client {
	return staticPauser{Client: kube, lastRefusal: lastRefusal, clock: clk}
}

type staticPauser struct {
	client.Client
	lastRefusal func(nodePool string) time.Time
	clock       clock.PassiveClock
}

var staticController = new(static.Controller).Name()

func (p staticPauser) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	nodePool := object.GetLabels()[karpv1.NodePoolLabelKey]
	if injection.GetControllerName(ctx) == staticController && p.clock.Since(p.lastRefusal(nodePool)) < staticPause {
		return fmt.Errorf("a launch of NodePool %s has just been refused", nodePool)
	}
	return p.Client.Create(ctx, object, opts...)
}
