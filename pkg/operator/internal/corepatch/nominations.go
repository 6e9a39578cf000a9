package corepatch

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

// Karpenter then plans as if the taint were not there, and calls the node initialised only once it is gone.
func init() {
	scheduling.KnownEphemeralTaints = append(scheduling.KnownEphemeralTaints, nominated.Taint(""))
}

// Nominator decides when it matters which pod goes to which new node.
type Nominator interface {
	// Matters reports whether the pending pods differ in size.
	Matters(ctx context.Context) bool
	// TaintFor returns the taint that keeps a node for its nominated pods, or nil if the node needs none.
	TaintFor(ctx context.Context, node *corev1.Node) *corev1.Taint
}

// KeepNominations returns a client with which a new node gets the pods that it was sized for.
//
// Karpenter's plan is lost twice. Each round plans the pending pods afresh, first fit, on the nodes that are still
// starting (pkg/controllers/provisioning/scheduling/scheduler.go). Large pods then spoil the nodes of small ones, which
// get further nodes. So Karpenter is shown the pods with preferences that hold it to its earlier plan: see keepPlan.
//
// And registration opens a node to every pod (pkg/controllers/nodeclaim/lifecycle/registration.go). So the write that
// lifts Karpenter's taint adds the nominator's. A registration hook could do that only with a write of its own, with
// which Karpenter's would conflict.
func KeepNominations(kube client.Client, cluster *state.Cluster, nominator Nominator) client.Client {
	return nominationKeeper{Client: kube, cluster: cluster, nominator: nominator}
}

type nominationKeeper struct {
	client.Client
	cluster   *state.Cluster
	nominator Nominator
}

func (k nominationKeeper) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := k.Client.List(ctx, list, opts...)
	pods, ok := list.(*corev1.PodList)
	if err != nil || !ok || len(pods.Items) == 0 || !isPlanning(ctx) || !slices.ContainsFunc(opts, selectsByNode) {
		return err
	}
	// Karpenter counts a spread again for each set of tolerations (TopologyGroup.Hash).
	for i := range pods.Items {
		pods.Items[i].Spec.Tolerations = nominated.OwnTolerations(&pods.Items[i])
	}
	if slices.ContainsFunc(opts, selectsUnbound) && k.nominator.Matters(ctx) {
		keepPlan(pods.Items, k.cluster)
	}
	return nil
}

const lifecycleController = "nodeclaim.lifecycle"

// Patch relies on a merge patch being worked out from the object only when it is sent.
func (k nominationKeeper) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if node, ok := object.(*corev1.Node); ok && injection.GetControllerName(ctx) == lifecycleController && k.nominator.Matters(ctx) && registers(node, patch) {
		if taint := k.nominator.TaintFor(ctx, node); taint != nil {
			node.Spec.Taints = scheduling.Taints(node.Spec.Taints).Merge(scheduling.Taints{*taint})
		}
	}
	return k.Client.Patch(ctx, object, patch, opts...)
}

func registers(node *corev1.Node, patch client.Patch) bool {
	var change metav1.PartialObjectMetadata
	data, err := patch.Data(node)
	return err == nil && json.Unmarshal(data, &change) == nil && change.Labels[karpv1.NodeRegisteredLabelKey] == "true"
}
