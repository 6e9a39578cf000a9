package ownership

import (
	"context"
	"fmt"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// ClusterIDVariable overrides the cluster's ID, for a cluster that was rebuilt from a backup.
const ClusterIDVariable = "OXIDE_CLUSTER_ID"

// ClusterID returns OXIDE_CLUSTER_ID, or else the UID of the kube-system namespace.
func ClusterID(ctx context.Context, namespaces corev1client.NamespaceInterface) (string, error) {
	if id := strings.TrimSpace(os.Getenv(ClusterIDVariable)); id != "" {
		if problems := validation.IsValidLabelValue(id); len(problems) > 0 {
			return "", fmt.Errorf("%s %q is not valid: %s", ClusterIDVariable, id, problems[0])
		}
		return id, nil
	}
	namespace, err := namespaces.Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the cluster's ID from the kube-system namespace, as %s is not set: %w", ClusterIDVariable, err)
	}
	return string(namespace.UID), nil
}
