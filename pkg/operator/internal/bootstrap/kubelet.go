package bootstrap

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// kubeletFlags spells settings as name=value, for distributions that give the kubelet no file of ours.
func kubeletFlags(k v1alpha1.Kubelet) []string {
	quantity := func(q resource.Quantity) string { return q.String() }
	duration := func(d metav1.Duration) string { return d.Duration.String() }
	var flags []string
	add := func(name string, values []string) {
		if len(values) > 0 {
			flags = append(flags, name+"="+strings.Join(values, ","))
		}
	}
	add("max-pods", optional(k.MaxPods))
	add("pods-per-core", optional(k.PodsPerCore))
	add("kube-reserved", pairs(k.KubeReserved, "=", quantity))
	add("system-reserved", pairs(k.SystemReserved, "=", quantity))
	add("eviction-hard", pairs(k.EvictionHard, "<", verbatim))
	add("eviction-soft", pairs(k.EvictionSoft, "<", verbatim))
	add("eviction-soft-grace-period", pairs(k.EvictionSoftGracePeriod, "=", duration))
	add("eviction-max-pod-grace-period", optional(k.EvictionMaxPodGracePeriod))
	add("cluster-dns", k.ClusterDNS)
	add("image-gc-high-threshold", optional(k.ImageGCHighThresholdPercent))
	add("image-gc-low-threshold", optional(k.ImageGCLowThresholdPercent))
	add("cpu-cfs-quota", optional(k.CPUCFSQuota))
	return flags
}

func optional[T any](value *T) []string {
	if value == nil {
		return nil
	}
	return []string{fmt.Sprint(*value)}
}

// pairs lists a map's entries in the order of their keys.
func pairs[K ~string, V any](entries map[K]V, separator string, format func(V) string) []string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, string(key)+separator+format(entries[key]))
	}
	return list
}

func verbatim[T ~string](text T) string { return string(text) }
