package ccm

import (
	"context"
	"fmt"
	"os"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	componentconfig "k8s.io/component-base/config"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

type permission = authorizationv1.ResourceAttributes

// neededPermissions lists what the program does. Without the check, a watch that is refused would hang it in silence.
func neededPermissions(settings loadbalancer.Settings, election componentconfig.LeaderElectionConfiguration) []permission {
	var needed []permission
	add := func(p permission, verbs ...string) {
		for _, p.Verb = range verbs {
			needed = append(needed, p)
		}
	}
	add(permission{Resource: "nodes"}, "get", "list", "watch", "update", "patch", "delete")
	add(permission{Resource: "nodes", Subresource: "status"}, "patch")
	add(permission{Resource: "services"}, "get", "list", "watch")
	add(permission{Resource: "services", Subresource: "status"}, "patch", "update")
	add(permission{Resource: "events"}, "create", "patch")
	add(permission{Resource: "pods"}, "list", "watch")
	add(permission{Group: "discovery.k8s.io", Resource: "endpointslices"}, "list", "watch")
	add(permission{Group: "coordination.k8s.io", Resource: "leases", Namespace: corev1.NamespaceNodeLease}, "get", "list", "watch")
	add(permission{Resource: "configmaps", Namespace: clone.Namespace, Name: clone.Name}, "get", "update")
	add(permission{Resource: "configmaps", Namespace: clone.Namespace}, "create")
	add(permission{Group: nodes.NodeClaims.Group, Resource: nodes.NodeClaims.Resource}, "list", "watch")
	if os.Getenv(ownership.ClusterIDVariable) == "" {
		add(permission{Resource: "namespaces", Name: metav1.NamespaceSystem}, "get")
	}
	if election.LeaderElect {
		leases := permission{Group: "coordination.k8s.io", Resource: "leases", Namespace: election.ResourceNamespace}
		add(leases, "create")
		leases.Name = election.ResourceName
		add(leases, "get", "update")
	}
	// Under Status only a few Services need a companion, and each says so if it is refused.
	if settings.PrivateAddress == loadbalancer.Companion {
		add(permission{Resource: "services"}, "create", "update", "delete")
		add(permission{Group: "discovery.k8s.io", Resource: "endpointslices"}, "create", "update", "delete")
	}
	if settings.Placeholders.Enabled {
		add(permission{Group: "apps", Resource: "deployments", Namespace: settings.Placeholders.Namespace}, "list", "create", "update", "delete")
		add(permission{Group: "scheduling.k8s.io", Resource: "priorityclasses"}, "create")
	}
	return needed
}

// checkPermissions names every permission that is missing.
func checkPermissions(ctx context.Context, kube kubernetes.Interface, needed []permission) error {
	var missing []string
	for _, p := range needed {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &p}}
		review, err := kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("checking Kubernetes permissions: %w", err)
		}
		if !review.Status.Allowed {
			missing = append(missing, describePermission(p))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing Kubernetes permissions, which the roles in this release's chart grant: %s", strings.Join(missing, ", "))
	}
	return nil
}

// describePermission writes the arguments of kubectl auth can-i.
func describePermission(p permission) string {
	text := p.Verb + " " + p.Resource
	for _, part := range [][2]string{{".", p.Group}, {"/", p.Name}, {" --subresource=", p.Subresource}, {" -n ", p.Namespace}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	return text
}
