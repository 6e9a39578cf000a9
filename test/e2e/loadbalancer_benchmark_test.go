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

// BenchmarkFailover times each event until the rack names a new holder. For a floating IP, the Service's status must
// name it too, and no other. A routed address needs no change there.
// Run it with -benchtime 5x or so: an operation takes seconds.
func BenchmarkFailover(b *testing.B) {
	for _, addressType := range []string{"FloatingIP", "Routed"} {
		b.Run(addressType, func(b *testing.B) { benchmarkFailover(b, addressType) })
	}
}

func benchmarkFailover(b *testing.B, addressType string) {
	c, err := cluster.Start(b.Context(), cluster.Options{
		Rack: withFixedNodes(4), Without: cluster.CRDs, CCM: cluster.Extra{Args: []string{"--stop-failed-holders", "--firewall-mode=Frontend"}},
	})
	if err != nil {
		b.Fatal(err)
	}
	defer c.Stop()
	f := failover{c, context.WithoutCancel(b.Context())}
	service := newLoadBalancer("web", 443)
	metav1.SetMetaDataAnnotation(&service.ObjectMeta, "k8s.oxide/address-type", addressType)
	if err := errors.Join(c.Client.Create(f.ctx, service), c.Rack.Stick(rack.Stuck{State: rack.Failed})); err != nil {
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
		instances := f.Rack.State().Instances
		at := slices.IndexFunc(instances, func(i rack.Instance) bool { return len(i.FloatingIPs)+len(i.ExternalSubnets) > 0 })
		if at < 0 || instances[at].Name == old {
			return false, nil
		}
		instance := instances[at]
		holder = instance.Name
		service, err := f.Clientset.CoreV1().Services(corev1.NamespaceDefault).Get(ctx, "web", metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		ingress := service.Status.LoadBalancer.Ingress
		if len(instance.ExternalSubnets) > 0 {
			return len(ingress) == 1, nil
		}
		return len(ingress) == 2 && ingress[1].IP == instance.NICs[0].IPv4.String(), nil
	})
	return holder, err
}
