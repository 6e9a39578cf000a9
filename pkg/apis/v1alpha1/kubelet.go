package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kubelet is a part of the kubelet's configuration, under the same names.
//
// +kubebuilder:validation:XValidation:rule="(has(self.imageGCHighThresholdPercent) ? self.imageGCHighThresholdPercent : 85) > (has(self.imageGCLowThresholdPercent) ? self.imageGCLowThresholdPercent : 80)",message="imageGCHighThresholdPercent (85 if unset) must be above imageGCLowThresholdPercent (80 if unset)"
// +kubebuilder:validation:XValidation:rule="!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)",message="each signal in evictionSoft needs an evictionSoftGracePeriod"
// +kubebuilder:validation:XValidation:rule="!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)",message="each signal in evictionSoftGracePeriod must be in evictionSoft"
type Kubelet struct {
	// The most pods on a node. When it is unset, 110.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	MaxPods *int32 `json:"maxPods,omitempty"`
	// The most pods for each vCPU. The lower of the two limits holds.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	PodsPerCore *int32 `json:"podsPerCore,omitempty"`
	// What is kept for the kubelet and the runtime. A resource that is left out gets a default for the shape.
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu', 'memory', 'ephemeral-storage', 'pid'])",message="the keys must be cpu, memory, ephemeral-storage or pid"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith('-'))",message="the values cannot be negative"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int || !self[k].matches('[eE].*[.]'))",message="the values must be quantities such as 500m or 1Gi, with no fraction in an exponent"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int || (size(self[k]) <= 128 && !self[k].matches('[eE][+-]?0*[1-9][0-9]{3}')))",message="the values can have 128 characters and an exponent of 999 at most"
	KubeReserved map[corev1.ResourceName]resource.Quantity `json:"kubeReserved,omitempty"`
	// What is kept for the operating system.
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu', 'memory', 'ephemeral-storage', 'pid'])",message="the keys must be cpu, memory, ephemeral-storage or pid"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith('-'))",message="the values cannot be negative"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int || !self[k].matches('[eE].*[.]'))",message="the values must be quantities such as 500m or 1Gi, with no fraction in an exponent"
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int || (size(self[k]) <= 128 && !self[k].matches('[eE][+-]?0*[1-9][0-9]{3}')))",message="the values can have 128 characters and an exponent of 999 at most"
	SystemReserved map[corev1.ResourceName]resource.Quantity `json:"systemReserved,omitempty"`
	// Thresholds, as quantities or percentages, at which pods are evicted at once. A signal that is left out
	// keeps the kubelet's default.
	// +kubebuilder:validation:MaxProperties=6
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree', 'pid.available'])",message="the keys must be memory.available, nodefs.available, nodefs.inodesFree, imagefs.available, imagefs.inodesFree or pid.available"
	EvictionHard map[string]Threshold `json:"evictionHard,omitempty"`
	// Thresholds at which pods are evicted after a grace period.
	// +kubebuilder:validation:MaxProperties=6
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree', 'pid.available'])",message="the keys must be memory.available, nodefs.available, nodefs.inodesFree, imagefs.available, imagefs.inodesFree or pid.available"
	EvictionSoft map[string]Threshold `json:"evictionSoft,omitempty"`
	// The grace period of each soft threshold, such as `1m30s`.
	// +kubebuilder:validation:MaxProperties=6
	// +kubebuilder:validation:XValidation:rule="self.all(k, duration(self[k]) >= duration('0s'))",message="the values must be durations such as 1m30s"
	EvictionSoftGracePeriod map[string]metav1.Duration `json:"evictionSoftGracePeriod,omitempty"`
	// The most seconds that a pod gets to stop in a soft eviction.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	EvictionMaxPodGracePeriod *int32 `json:"evictionMaxPodGracePeriod,omitempty"`
	// The addresses of the cluster's DNS service. When it is unset, the distribution's.
	// +kubebuilder:validation:MaxItems=3
	// +kubebuilder:validation:items:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self.all(a, isIP(a))",message="must be IP addresses"
	ClusterDNS []string `json:"clusterDNS,omitempty"`
	// The use of the disk at which unused images are removed.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	ImageGCHighThresholdPercent *int32 `json:"imageGCHighThresholdPercent,omitempty"`
	// The use of the disk at which the removal of images stops.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCLowThresholdPercent *int32 `json:"imageGCLowThresholdPercent,omitempty"`
	// Whether CPU limits are enforced.
	CPUCFSQuota *bool `json:"cpuCFSQuota,omitempty"`
}

// Threshold is a quantity such as 100Mi, or a percentage such as 10%.
// +kubebuilder:validation:MaxLength=20
// +kubebuilder:validation:Pattern=`^((100|[0-9]{1,2}(\.[0-9]+)?)%|[1-9][0-9]*(\.[0-9]+)?([KMGT]i|[kMGT])?)$`
type Threshold string
