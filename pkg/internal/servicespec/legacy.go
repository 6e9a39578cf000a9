package servicespec

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// LegacyDescription is what Oxide's own cloud controller manager writes.
const LegacyDescription = "Managed by oxide-cloud-controller-manager."

// LegacyName is the name under which Oxide's cloud controller manager looks for a Service's address.
// Different Services can arrive at the same one.
func LegacyName(clusterName, namespace, service string) string {
	name := clusterName + "-" + namespace + "-" + service
	return strings.TrimRight(name[:min(len(name), validation.DNS1035LabelMaxLength)], "-")
}
