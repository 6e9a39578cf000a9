package servicespec

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// CompanionClass is the loadBalancerClass of a companion: the Service beside a user's that lists what kube-proxy has to catch.
	CompanionClass = "k8s.oxide/companion"
	// CompanionOf is the label that holds the name of the user's Service.
	CompanionOf = "k8s.oxide/companion-of"
)

// IsCompanion reports whether a Service is some other's companion.
func IsCompanion(service *corev1.Service) bool {
	return service.Spec.LoadBalancerClass != nil && *service.Spec.LoadBalancerClass == CompanionClass
}

// CompanionName returns the name of a Service's companion, in the same namespace.
// It does not depend on the UID, so that a Service that is restored from a backup finds its companion again.
func CompanionName(service *corev1.Service) string {
	sum := sha256.Sum256([]byte(service.Name))
	suffix := "-oxide-" + hex.EncodeToString(sum[:3])
	return strings.TrimRight(service.Name[:min(len(service.Name), validation.DNS1035LabelMaxLength-len(suffix))], "-") + suffix
}
