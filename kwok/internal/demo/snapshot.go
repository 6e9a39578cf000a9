package demo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// snapshot is what the cluster and the rack show at one moment.
type snapshot struct {
	rack                             rack.State
	leftovers                        []string
	pods, readyPods, claims, running int
	nodes                            []corev1.Node
	// nodeIPs has an address for each Node that the CCM has initialised.
	nodeIPs []string
	ingress []string
}

func (d *demo) observe(ctx context.Context) (snapshot, error) {
	var (
		pods     corev1.PodList
		nodes    corev1.NodeList
		services corev1.ServiceList
		claims   karpv1.NodeClaimList
	)
	for _, list := range []client.ObjectList{&pods, &nodes, &services, &claims} {
		if err := d.Client.List(ctx, list, client.InNamespace(metav1.NamespaceDefault)); err != nil {
			return snapshot{}, err
		}
	}
	s := snapshot{rack: d.Rack.State(), leftovers: d.Rack.Leftovers(), pods: len(pods.Items), claims: len(claims.Items), nodes: nodes.Items}
	for _, pod := range pods.Items {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			s.readyPods++
		}
	}
	for _, instance := range s.rack.Instances {
		if instance.State == rack.Running {
			s.running++
		}
	}
	for _, node := range nodes.Items {
		if address, ok := initialisedAddress(node); ok {
			s.nodeIPs = append(s.nodeIPs, address)
		}
	}
	for _, service := range services.Items {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			s.ingress = append(s.ingress, ingress.IP)
		}
	}
	return s, nil
}

func initialisedAddress(node corev1.Node) (string, bool) {
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudproviderapi.TaintExternalCloudProvider }) {
		return "", false
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address, true
		}
	}
	return "", false
}

func (s snapshot) shapes() string {
	counts := map[string]int{}
	for _, instance := range s.rack.Instances {
		counts[fmt.Sprintf("%d vCPUs and %s", instance.CPUs, instance.Memory)]++
	}
	var shapes []string
	for _, shape := range slices.Sorted(maps.Keys(counts)) {
		shapes = append(shapes, fmt.Sprintf("%d with %s", counts[shape], shape))
	}
	return strings.Join(shapes, ", ")
}

// served is complete when the rack and the Service's status agree on the address and on the node that holds it.
func (s snapshot) served() progress {
	for _, instance := range s.rack.Instances {
		for _, address := range instance.FloatingIPs {
			if instance.State == rack.Running && slices.Contains(s.ingress, address.String()) && slices.Contains(s.ingress, instance.NICs[0].IPv4.String()) {
				return when(true, fmt.Sprintf("%s, on %s", address, instance.Name))
			}
		}
	}
	return when(false, "")
}
