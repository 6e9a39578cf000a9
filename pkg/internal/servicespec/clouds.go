package servicespec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// internalAnnotations are other clouds' ways to ask for a load balancer that the internet cannot reach.
// Each has its test of the value.
var internalAnnotations = map[string]func(value string) bool{
	"service.beta.kubernetes.io/aws-load-balancer-internal":   isNotFalse,
	"service.beta.kubernetes.io/aws-load-balancer-scheme":     saysInternal,
	"service.beta.kubernetes.io/azure-load-balancer-internal": isNotFalse,
	"networking.gke.io/load-balancer-type":                    saysInternal,
	"cloud.google.com/load-balancer-type":                     saysInternal,
	"service.beta.kubernetes.io/oci-load-balancer-internal":   isNotFalse,
	"oci-network-load-balancer.oraclecloud.com/internal":      isNotFalse,
}

// isNotFalse errs towards privacy, and so covers AWS's older form, 0.0.0.0/0.
func isNotFalse(value string) bool {
	on, err := strconv.ParseBool(value)
	return value != "" && (on || err != nil)
}

func saysInternal(value string) bool { return strings.EqualFold(value, "internal") }

// foreignPrefixes begin the annotations that other clouds' load balancers read.
var foreignPrefixes = []string{
	"service.beta.kubernetes.io/", "service.kubernetes.io/azure-", "networking.gke.io/", "cloud.google.com/",
	"oci.oraclecloud.com/", "oci-network-load-balancer.oraclecloud.com/", "load-balancer.hetzner.cloud/",
}

// IsForeignInternal reports whether an annotation is another cloud's for [Internal], and says yes.
func IsForeignInternal(key, value string) bool {
	asks := internalAnnotations[key]
	return asks != nil && asks(strings.TrimSpace(value))
}

// foreignInternal returns the key of another cloud's annotation that counts as [Internal], or "".
// Our own annotation overrides it, either way.
func foreignInternal(service *corev1.Service) string {
	if strings.TrimSpace(service.Annotations[string(Internal)]) != "" {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(internalAnnotations)) {
		if IsForeignInternal(key, service.Annotations[key]) {
			return key
		}
	}
	return ""
}

// IgnoredAnnotations names, in one message, other clouds' annotations that have no effect here. It is "" if there are none.
func IgnoredAnnotations(service *corev1.Service) string {
	const room = 880 // An Event's message is cut at 1 KiB.
	keys := ignoredKeys(service)
	if len(keys) == 0 {
		return ""
	}
	// Those for which we have our own come first, and all fit.
	var names, others []string
	for _, key := range keys {
		if ours, found := ProxyEquivalent(key); found {
			names = append(names, strings.TrimPrefix(key, oraclePrefix)+" (use "+string(ours)+")")
		} else {
			others = append(others, key)
		}
	}
	for _, key := range others {
		if len(strings.Join(names, ", "))+len(key) < room {
			names = append(names, key)
		}
	}
	message := "Annotations of another cloud have no effect here: " + strings.Join(names, ", ")
	if len(keys) > len(names) {
		message += fmt.Sprintf(" and %d more", len(keys)-len(names))
	}
	if slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "/aws-") }) {
		message += ". `kubectl oxide convert` rewrites those of AWS"
	}
	return message
}

func ignoredKeys(service *corev1.Service) []string {
	var keys []string
	for key := range service.Annotations {
		foreign := slices.ContainsFunc(foreignPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
		if foreign && internalAnnotations[key] == nil && key != corev1.AnnotationLoadBalancerSourceRangesKey {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
