package manifest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
)

// A password can be in any free text: a variable, an argument, a probe's header, a volume's options, an annotation.
// So these lists name what is kept, which is what the scheduler, Karpenter, admission and the CCM read.
var (
	podFields = []string{
		"containers", "initContainers", "volumes", "resources", "overhead", "restartPolicy", "terminationGracePeriodSeconds",
		"activeDeadlineSeconds", "nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints",
		"schedulerName", "schedulingGates", "priorityClassName", "runtimeClassName", "os", "hostNetwork", "securityContext",
	}
	containerFields = []string{"name", "image", "resources", "ports", "restartPolicy", "securityContext"}
	volumeFields    = []string{"name", "persistentVolumeClaim", "ephemeral"}
	// The run's nodes join the run's cluster.
	bootstrapFields = []string{"family"}

	annotationPrefixes = []string{"karpenter.sh/", "k8s.oxide/", "oxide.computer/"}
	annotationKeys     = []string{
		corev1.AnnotationLoadBalancerSourceRangesKey, corev1.PodDeletionCost, guest.RunTimeAnnotation, defaultClassAnnotation,
		// Other clouds' ways to say that a load balancer is internal.
		"service.beta.kubernetes.io/aws-load-balancer-internal", "service.beta.kubernetes.io/aws-load-balancer-scheme",
		"service.beta.kubernetes.io/azure-load-balancer-internal", "service.beta.kubernetes.io/oci-load-balancer-internal",
		"networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type", "oci-network-load-balancer.oraclecloud.com/internal",
	}
)

// redact removes from an object of a live cluster all that could hold a secret. No container runs, so a run misses none of it.
func redact(o Object) {
	redactTree(o.Object)
	if o.GetKind() == "OxideNodeClass" {
		unstructured.RemoveNestedField(o.Object, "spec", "userData")
		bootstrap, _, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "bootstrap")
		keepOnly(bootstrap, bootstrapFields)
	}
}

// redactTree finds pods and annotations at any depth, as templates nest them.
func redactTree(tree any) {
	fields, _ := tree.(map[string]any)
	if annotations, found := fields["annotations"].(map[string]any); found {
		if maps.DeleteFunc(annotations, func(key string, _ any) bool { return !isKeptAnnotation(key) }); len(annotations) == 0 {
			delete(fields, "annotations")
		}
	}
	if _, isPod := fields["containers"].([]any); isPod {
		redactPod(fields)
	}
	for _, child := range slices.AppendSeq(slices.Clone(itemsOf(tree)), maps.Values(fields)) {
		redactTree(child)
	}
}

func isKeptAnnotation(key string) bool {
	// A health check's path may carry a token.
	return key != "k8s.oxide/health-check-path" && (slices.Contains(annotationKeys, key) ||
		slices.ContainsFunc(annotationPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }))
}

func redactPod(spec map[string]any) {
	keepOnly(spec, podFields)
	for _, container := range slices.Concat(itemsOf(spec["containers"]), itemsOf(spec["initContainers"])) {
		keepOnly(container, containerFields)
		// These name the claims of a device driver, which does not run.
		if fields, isMap := container.(map[string]any); isMap {
			unstructured.RemoveNestedField(fields, "resources", "claims")
		}
	}
	volumes := slices.DeleteFunc(itemsOf(spec["volumes"]), func(volume any) bool { return keepOnly(volume, volumeFields) < 2 })
	if spec["volumes"] = volumes; len(volumes) == 0 {
		delete(spec, "volumes")
	}
}

// keepOnly returns how many fields are left.
func keepOnly(value any, keys []string) int {
	fields, _ := value.(map[string]any)
	maps.DeleteFunc(fields, func(key string, _ any) bool { return !slices.Contains(keys, key) })
	return len(fields)
}

func itemsOf(value any) []any {
	items, _ := value.([]any)
	return items
}
