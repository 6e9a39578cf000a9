//go:build datapath && linux

package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// service is a LoadBalancer Service on port 443, with a backend pod on each of some nodes.
type service struct {
	name         string
	nodes        []string
	policy       corev1.ServiceExternalTrafficPolicy
	sourceRanges []string
}

// expose returns the Service's floating IP once every node's kube-proxy has caught up and the client is served.
func (l *lab) expose(t *testing.T, s service) netip.Addr {
	t.Helper()
	labels := map[string]string{"app": s.name}
	for _, node := range s.nodes {
		l.startPod(t, s.name, node, labels)
	}
	object := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: s.name},
		Spec: corev1.ServiceSpec{
			Type:                     corev1.ServiceTypeLoadBalancer,
			Selector:                 labels,
			Ports:                    []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt32(podPort)}},
			ExternalTrafficPolicy:    s.policy,
			LoadBalancerSourceRanges: s.sourceRanges,
		},
	}
	l.create(t, object)
	var address netip.Addr
	eventually(t, s.name+" to be served", func(context.Context) error {
		ingress := l.ingress(t, s.name)
		if len(ingress) < 2 {
			return errors.New("its status has no holder")
		}
		address = ingress[0]
		return l.client.connect(address).err
	})
	for name, node := range l.nodes {
		eventually(t, "kube-proxy on "+name, func(context.Context) error {
			return node.connect(netip.MustParseAddr(object.Spec.ClusterIP)).err
		})
	}
	return address
}

func (l *lab) startPod(t *testing.T, backend, node string, labels map[string]string) {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: backend + "-" + node, Labels: labels},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "server", Image: "server"}}},
	}
	l.create(t, pod)
	var address netip.Addr
	eventually(t, pod.Name+"'s address", func(ctx context.Context) (err error) {
		if err = l.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod); err == nil {
			address, err = netip.ParseAddr(pod.Status.PodIP)
		}
		return err
	})
	l.nodes[node].attach(t, address).serve(t, backend)
	// This route stands for the CNI's path between nodes.
	l.network.ip(t, "route add %s via %s", address, l.nodes[node].address)
	t.Cleanup(func() { l.network.ip(t, "route del %s", address) })
}

// create makes an object that lasts as long as the test.
func (l *lab) create(t *testing.T, object client.Object) {
	t.Helper()
	// A pod is refused until its namespace has a ServiceAccount.
	eventually(t, "creating "+object.GetName(), func(ctx context.Context) error { return l.Client.Create(ctx, object) })
	t.Cleanup(func() {
		eventually(t, object.GetName()+" to go", func(ctx context.Context) error {
			if err := l.Client.Delete(ctx, object, client.GracePeriodSeconds(0)); err != nil {
				return client.IgnoreNotFound(err)
			}
			return errors.New("it is still there")
		})
	})
}

// ingress returns the addresses in a Service's status: the floating IP and then its holder's.
func (l *lab) ingress(t *testing.T, name string) []netip.Addr {
	t.Helper()
	var object corev1.Service
	must(t, l.Client.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}, &object))
	var addresses []netip.Addr
	for _, entry := range object.Status.LoadBalancer.Ingress {
		addresses = append(addresses, netip.MustParseAddr(entry.IP))
	}
	return addresses
}

// holder returns the node that has a floating IP on the rack, if any.
func (l *lab) holder(address netip.Addr) string {
	for _, instance := range l.Rack.State().Instances {
		if slices.Contains(instance.FloatingIPs, address) {
			return instance.Name
		}
	}
	return ""
}

// markForDisruption does what Karpenter does before it removes a node.
func (l *lab) markForDisruption(t *testing.T, node string) {
	t.Helper()
	setTaints := func(taints string) {
		patch := client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"taints":%s}}`, taints))
		must(t, l.Client.Patch(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, patch))
	}
	setTaints(`[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]`)
	t.Cleanup(func() { setTaints("null") })
}
