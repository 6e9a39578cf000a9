//go:build e2e

package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// BenchmarkFailover times each event until the rack and the Service's status both name a new holder, and no other.
// Run it with -benchtime 5x or so: an operation takes seconds.
func BenchmarkFailover(b *testing.B) {
	c, err := cluster.Start(b.Context(), cluster.Options{
		Rack: withFixedNodes(4), Without: cluster.CRDs, CCM: cluster.Extra{Args: []string{"--stop-failed-holders", "--firewall-mode=Frontend"}},
	})
	if err != nil {
		b.Fatal(err)
	}
	defer c.Stop()
	f := failover{c, context.WithoutCancel(b.Context())}
	if err := errors.Join(c.Client.Create(f.ctx, newLoadBalancer("web", 443)), c.Rack.Stick(rack.Stuck{State: rack.Failed})); err != nil {
		b.Fatal(err)
	}
	restart := func(node string) error { return c.Rack.ForceState(node, rack.Running) }
	for _, event := range []struct {
		name        string
		cause, undo func(node string) error
	}{
		{"disrupted", f.patcher(`{"spec":{"taints":[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]}}`), f.patcher(`{"spec":{"taints":null}}`)},
		{"stopped", c.Rack.PowerOff, restart},
		{"failed", c.Rack.FailInstance, restart},
		{"silent", c.Rack.HangGuest, c.Rack.ResumeGuest},
	} {
		b.Run(event.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				// The pause lets the last holder recover, and puts the event anywhere between polls and heartbeats.
				time.Sleep(5*time.Second + rand.N(10*time.Second))
				elapsed, err := f.measure(event.cause, event.undo)
				if err != nil {
					b.Fatal(err)
				}
				times = append(times, elapsed)
			}
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
			b.ReportMetric(times[len(times)-1].Seconds(), "worst-s")
		})
	}
}

type failover struct {
	*cluster.Cluster
	ctx context.Context
}

func (f failover) patcher(patch string) func(node string) error {
	return func(node string) error {
		_, err := f.Clientset.CoreV1().Nodes().Patch(f.ctx, node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	}
}

func (f failover) measure(cause, undo func(node string) error) (time.Duration, error) {
	holder, err := f.awaitHolderOtherThan("")
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cause(holder); err != nil {
		return 0, err
	}
	_, err = f.awaitHolderOtherThan(holder)
	return time.Since(began), errors.Join(err, undo(holder))
}

func (f failover) awaitHolderOtherThan(old string) (holder string, err error) {
	err = wait.PollUntilContextTimeout(f.ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		ips := f.Rack.State().FloatingIPs
		if len(ips) == 0 || ips[0].InstanceID == "" {
			return false, nil
		}
		instance, _ := f.Rack.Instance(ips[0].InstanceID)
		if holder = instance.Name; holder == old {
			return false, nil
		}
		service, err := f.Clientset.CoreV1().Services(corev1.NamespaceDefault).Get(ctx, "web", metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		ingress := service.Status.LoadBalancer.Ingress
		return len(ingress) == 2 && ingress[1].IP == instance.NICs[0].IPv4.String(), nil
	})
	return holder, err
}
