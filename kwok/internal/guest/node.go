package guest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// newNode returns the Node that the kubelet registers.
func newNode(c *kubeletConfig, instance rack.Instance, clusterVersion string) *corev1.Node {
	name := strings.ToLower(c.name)
	capacity := c.capacity(instance)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		}},
		Spec: corev1.NodeSpec{ProviderID: c.ProviderID, Taints: slices.Clone(c.RegisterWithTaints)},
		Status: corev1.NodeStatus{
			Capacity:        capacity,
			Allocatable:     c.allocatable(capacity),
			Conditions:      healthyConditions(),
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: 10250}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID:               strings.ReplaceAll(instance.ID, "-", ""),
				SystemUUID:              instance.ID,
				BootID:                  instance.BootID,
				OSImage:                 strings.TrimSpace(instance.Image.OS + " " + instance.Image.Version),
				ContainerRuntimeVersion: "kwok://simulated",
				KubeletVersion:          cmp.Or(instance.Image.KubeletVersion, clusterVersion),
				OperatingSystem:         "linux",
				Architecture:            "amd64",
			},
		},
	}
	maps.Copy(node.Labels, c.labels)
	if c.external {
		// The addresses are then the cloud controller manager's to set.
		node.Spec.Taints = append(node.Spec.Taints,
			corev1.Taint{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	} else {
		node.Status.Addresses = nodeAddresses(instance)
	}
	return node
}

func healthyConditions() []corev1.NodeCondition {
	now := metav1.Now()
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
		return corev1.NodeCondition{
			Type: kind, Status: status, Reason: reason, Message: "reported by a simulated kubelet",
			LastHeartbeatTime: now, LastTransitionTime: now,
		}
	}
	return []corev1.NodeCondition{
		condition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
		condition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
		condition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
		condition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
	}
}

func nodeAddresses(instance rack.Instance) (addresses []corev1.NodeAddress) {
	for _, address := range primaryAddresses(instance) {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
	}
	return append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: instance.Hostname})
}

func primaryAddresses(instance rack.Instance) []netip.Addr {
	if len(instance.NICs) == 0 {
		return nil
	}
	nic := instance.NICs[0]
	return slices.DeleteFunc([]netip.Addr{nic.IPv4, nic.IPv6}, func(address netip.Addr) bool { return !address.IsValid() })
}
