package corepatch

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/capacitybuffer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/utils/apps"
)

// LaunchGuard decides for which pods no node is to be launched.
type LaunchGuard interface {
	// BeginRound is called as the provisioner begins to plan, and Review with each list of pods that it plans for.
	BeginRound()
	Review(ctx context.Context, pods []corev1.Pod) error
	// Launched is called with each NodeClaim that the round makes.
	Launched(nodeClaim string)
	Withholds(pod types.UID) bool
	// ReviewBuffer is called each time that Karpenter makes a CapacityBuffer's pods. It reports whether to make none.
	ReviewBuffer(ctx context.Context, buffer *buffers.CapacityBuffer, template *corev1.PodTemplateSpec) (bool, error)
}

// WithholdPods returns a client that keeps the pods which a guard withholds out of Karpenter's plans.
//
// The provisioner remembers nothing from one round to the next (pkg/controllers/provisioning/provisioner.go). While a
// pod does not fit the node that was launched for it, each round launches another, up to the NodePool's limit or the
// silo's quota. Refusing the NodeClaim instead would hold up the other pods that are planned on it.
func WithholdPods(kube client.Client, guard LaunchGuard) client.Client {
	return podWithholder{Client: kube, guard: guard}
}

type podWithholder struct {
	client.Client
	guard LaunchGuard
}

func (w podWithholder) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := w.Client.List(ctx, list, opts...)
	pods, ok := list.(*corev1.PodList)
	if err != nil || !ok {
		return err
	}
	controller, pending := injection.GetControllerName(ctx), slices.ContainsFunc(opts, selectsUnbound)
	switch {
	case controller == provisioningController && slices.ContainsFunc(opts, selectsByNode):
		if pending {
			w.guard.BeginRound()
		}
		err = w.guard.Review(ctx, pods.Items)
	// A disruption launches what its simulation plans for pending pods too. It must see every pod that has a node.
	case controller != disruptionController || !pending:
		return nil
	}
	pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return w.guard.Withholds(pod.UID) })
	return err
}

var bufferController = new(capacitybuffer.Controller).Name()

// Get shows a halted CapacityBuffer with no replicas. Its pods are in no list: its controller hands them to the
// provisioner, and writes only the status (pkg/controllers/capacitybuffer).
func (w podWithholder) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := w.Client.Get(ctx, key, object, opts...)
	buffer, ok := object.(*buffers.CapacityBuffer)
	if err != nil || !ok || injection.GetControllerName(ctx) != bufferController {
		return err
	}
	var template *corev1.PodTemplateSpec
	// The controller meets the same error, and reports it.
	if resolved, _ := apps.ResolveCapacityBuffer(ctx, w.Client, buffer); resolved != nil {
		template = &resolved.PodTemplateSpec
	}
	halted, err := w.guard.ReviewBuffer(ctx, buffer, template)
	if halted {
		buffer.Spec.Replicas, buffer.Spec.Percentage = new(int32(0)), nil
	}
	return err
}

func (w podWithholder) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	err := w.Client.Create(ctx, object, opts...)
	if _, ok := object.(*karpv1.NodeClaim); ok && err == nil && injection.GetControllerName(ctx) == provisioningController {
		w.guard.Launched(object.GetName())
	}
	return err
}
