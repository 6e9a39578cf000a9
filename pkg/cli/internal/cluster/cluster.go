// Package cluster reads a Kubernetes cluster and recognises what runs in it.
//
// The plugin also runs before anything is installed, and on any distribution. So a missing CRD or ConfigMap is an empty
// result and no error. The distribution, the service proxy and the controllers' settings are worked out from what they
// leave in the API: annotations on Nodes, DaemonSets, and the charts' Deployments.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Owners are the objects that make the controllers hold something on the rack.
// Another provider's NodePools and another controller's Services are not among them.
type Owners struct {
	Services   []corev1.Service
	NodePools  []karpv1.NodePool
	NodeClaims []karpv1.NodeClaim
}

// ReadOwners lists the owners. Before the provider's CRDs are installed there are only Services.
func ReadOwners(ctx context.Context, kube client.Reader) (Owners, error) {
	var (
		services corev1.ServiceList
		pools    karpv1.NodePoolList
		claims   karpv1.NodeClaimList
	)
	if err := list(ctx, kube, &services, &pools, &claims); err != nil {
		return Owners{}, err
	}
	return Owners{
		Services:   slices.DeleteFunc(services.Items, func(s corev1.Service) bool { return !servicespec.IsOurs(&s) }),
		NodePools:  slices.DeleteFunc(pools.Items, func(p karpv1.NodePool) bool { return !isOxide(p.Spec.Template.Spec.NodeClassRef) }),
		NodeClaims: slices.DeleteFunc(claims.Items, func(c karpv1.NodeClaim) bool { return !isOxide(c.Spec.NodeClassRef) }),
	}, nil
}

func isOxide(ref *karpv1.NodeClassReference) bool { return ref != nil && ref.Group == v1alpha1.Group }

// Cluster is a cluster at one moment.
type Cluster struct {
	Owners
	Safeguards
	Nodes       []corev1.Node
	NodeClasses []v1alpha1.OxideNodeClass
	DaemonSets  []appsv1.DaemonSet
	// Settings holds the data of those well-known ConfigMaps that exist.
	Settings map[client.ObjectKey]map[string]string
}

var (
	kubeadmConfig = client.ObjectKey{Namespace: "kube-system", Name: "kubeadm-config"}
	clusterInfo   = client.ObjectKey{Namespace: "kube-public", Name: "cluster-info"}
	proxyConfig   = client.ObjectKey{Namespace: "kube-system", Name: "kube-proxy"}
)

// Read reads a cluster.
func Read(ctx context.Context, kube client.Reader) (Cluster, error) {
	owners, err := ReadOwners(ctx, kube)
	if err != nil {
		return Cluster{}, err
	}
	var (
		nodes      corev1.NodeList
		classes    v1alpha1.OxideNodeClassList
		daemonSets appsv1.DaemonSetList
	)
	if err := list(ctx, kube, &nodes, &classes, &daemonSets); err != nil {
		return Cluster{}, err
	}
	safeguards, err := ReadSafeguards(ctx, kube)
	if err != nil {
		return Cluster{}, err
	}
	c := Cluster{owners, safeguards, nodes.Items, classes.Items, daemonSets.Items, map[client.ObjectKey]map[string]string{}}
	keys := []client.ObjectKey{kubeadmConfig, clusterInfo, proxyConfig}
	if key, found := c.ciliumConfig(); found {
		keys = append(keys, key)
	}
	for _, key := range keys {
		configMap, err := readConfigMap(ctx, kube, key)
		if err != nil {
			return Cluster{}, err
		}
		if configMap != nil {
			c.Settings[key] = configMap.Data
		}
	}
	return c, nil
}

func list(ctx context.Context, kube client.Reader, lists ...client.ObjectList) error {
	for _, list := range lists {
		if err := kube.List(ctx, list); err != nil && !meta.IsNoMatchError(err) {
			return fmt.Errorf("reading the cluster: %w", err)
		}
	}
	return nil
}

// NodeInstance is a Node and the instance behind it.
type NodeInstance struct {
	Node     *corev1.Node
	Instance oxide.Instance
}

// NodeInstances pairs the Nodes that are in the project with their instances.
func (c Cluster) NodeInstances(inventory project.Inventory) []NodeInstance {
	var nodes []NodeInstance
	for i := range c.Nodes {
		node := &c.Nodes[i]
		if instance, found := inventory.InstanceOfNode(node.Name, node.Spec.ProviderID); found {
			nodes = append(nodes, NodeInstance{node, instance})
		}
	}
	return nodes
}

// IsManaged reports whether Karpenter made a Node.
func IsManaged(node *corev1.Node) bool {
	return node.Labels[karpv1.NodePoolLabelKey] != "" || node.Labels[karpv1.NodeRegisteredLabelKey] != ""
}

// Unready says why a NodeClass or a NodePool is not Ready, in the words of its failing conditions, or returns "".
func Unready(object status.Object) string {
	if faults := object.GetAnnotations()[v1alpha1.AnnotationUndecodable]; faults != "" {
		return faults
	}
	var reasons []string
	ready := status.Condition{Message: "the provider has not looked at it; see whether the provider runs"}
	for _, condition := range object.GetConditions() {
		switch {
		case condition.Type == status.ConditionReady:
			ready = condition
		case !condition.IsTrue() && condition.Message != "" && condition.Reason != "AwaitingReconciliation":
			reasons = append(reasons, condition.Type+": "+condition.Message)
		}
	}
	if ready.IsTrue() {
		return ""
	}
	return cmp.Or(strings.Join(reasons, "; "), ready.Message, ready.Reason)
}

// HasNodeClass reports whether an OxideNodeClass exists.
func (c Cluster) HasNodeClass(name string) bool {
	return slices.ContainsFunc(c.NodeClasses, func(class v1alpha1.OxideNodeClass) bool { return class.Name == name })
}

// Name is an object's name, after its namespace if it has one.
func Name(object client.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}
