package health

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

// veto is an annotation that Karpenter heeds on a Node, and the label that says that it is ours and not a person's.
type veto struct{ annotation, label string }

var (
	repairVeto     = veto{karpv1.DoNotRepairAnnotationKey, ownership.RepairHeldLabel}
	disruptionVeto = veto{karpv1.DoNotDisruptAnnotationKey, ownership.DisruptionHeldLabel}
)

func (v veto) isOurs(node *corev1.Node) bool { return metav1.HasLabel(node.ObjectMeta, v.label) }

func (v veto) isOn(node *corev1.Node) bool { return node.Annotations[v.annotation] == "true" }

func (v veto) byPerson(m machine) bool {
	return m.claim.Annotations[v.annotation] == "true" || m.node != nil && v.isOn(m.node) && !v.isOurs(m.node)
}

// differs is false for a person's own annotation, which serves as well and is never lifted.
func (v veto) differs(node *corev1.Node, wanted bool) bool {
	return wanted && !v.isOn(node) || !wanted && v.isOurs(node)
}

func (v veto) set(node *corev1.Node, wanted bool) {
	switch {
	case !v.differs(node, wanted):
	case wanted:
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, v.annotation, "true")
		metav1.SetMetaDataLabel(&node.ObjectMeta, v.label, "true")
	default:
		delete(node.Annotations, v.annotation)
		delete(node.Labels, v.label)
	}
}

// outOfService tells Kubernetes that the machine is off, so that it may drop the node's pods and volumes.
var outOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}

// releasedLabel is on a Node whose out-of-service taint is ours.
const releasedLabel = v1alpha1.Group + "/pods-released"

func isOutOfService(taint corev1.Taint) bool { return taint.MatchTaint(&outOfService) }

func isUnregistered(taint corev1.Taint) bool { return taint.Key == karpv1.UnregisteredTaintKey }

func isReleased(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isOutOfService) }

func release(node *corev1.Node) {
	if !isReleased(node) {
		node.Spec.Taints = append(node.Spec.Taints, outOfService)
		metav1.SetMetaDataLabel(&node.ObjectMeta, releasedLabel, "true")
	}
}

func readmit(node *corev1.Node) {
	if metav1.HasLabel(node.ObjectMeta, releasedLabel) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOutOfService)
		delete(node.Labels, releasedLabel)
	}
}

// registeredAgain is a Node that its kubelet made anew. Karpenter registers a claim only once, and would leave it tainted.
func (m machine) registeredAgain() bool {
	return m.node.Spec.ProviderID == m.claim.Status.ProviderID && m.node.CreationTimestamp.After(m.joinedAt) &&
		m.node.DeletionTimestamp.IsZero() && m.node.Labels[karpv1.NodeRegisteredLabelKey] == ""
}

func register(node *corev1.Node, claim *karpv1.NodeClaim) {
	controllerutil.AddFinalizer(node, karpv1.TerminationFinalizer)
	nodeclaimutils.UpdateNodeOwnerReferences(claim, node)
	metav1.SetMetaDataLabel(&node.ObjectMeta, karpv1.NodeRegisteredLabelKey, "true")
	maps.Copy(node.Labels, claim.Labels)
	for key, value := range claim.Annotations {
		// Those under our domains are the claim's own records.
		if domain, _, _ := strings.Cut(key, "/"); !strings.HasSuffix(domain, "k8s.oxide") {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
		}
	}
	if conditions.IsTrue(claim, karpv1.ConditionTypeInitialized) {
		node.Labels[karpv1.NodeInitializedLabelKey] = "true"
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isUnregistered)
}

// marker writes a verdict on the claim and the Node. It leaves the machine with the objects as they were written.
type marker struct{ kube client.Client }

// hold comes before every action, so that Karpenter never sees an emptied node that is not held.
func (k marker) hold(ctx context.Context, v *verdict) error {
	if v.node == nil || v.deleting() {
		return nil
	}
	held := v.hold.Reason != ""
	// A damaged node is of no use to its volumes. Repair may reboot it, and keeps its disks if it has to replace it.
	fromRepair := held && v.hold.Reason != hold.LocalVolume
	back := !v.off() && !v.gone()
	if !disruptionVeto.differs(v.node, held) && !repairVeto.differs(v.node, fromRepair) && !v.registeredAgain() &&
		v.nextNote == v.stopNote() && (!back || !metav1.HasLabel(v.node.ObjectMeta, releasedLabel)) {
		return nil
	}
	return k.patchNode(ctx, &v.machine, func(node *corev1.Node) {
		if v.registeredAgain() {
			register(node, v.claim)
		}
		disruptionVeto.set(node, held)
		repairVeto.set(node, fromRepair)
		setAnnotation(&node.ObjectMeta, ownership.StoppedByController, v.nextNote)
		if back {
			readmit(node)
		}
	})
}

// record stores on the claim what later passes, and the plugin, need.
func (k marker) record(ctx context.Context, v *verdict) error {
	wanted := map[string]string{
		annotationOutage: encode(v.outage), hold.Annotation: encode(v.hold), nodedata.AnnotationScratch: v.scratch.String(),
	}
	if wanted[ownership.StoppedByController] = ""; v.node == nil {
		wanted[ownership.StoppedByController] = v.nextNote
	}
	// Either a drain was under way when the node died, or Karpenter is about to find its instance deleted.
	if v.gone() || v.down() && v.claim.Annotations[nodedata.AnnotationDisks] != "" && v.deleting() {
		wanted[nodedata.AnnotationDisks] = nodedata.Keep
	}
	return k.annotate(ctx, &v.machine, wanted)
}

// encode gives nothing for a zero value.
func encode[T comparable](value T) string {
	if value == *new(T) {
		return ""
	}
	data, _ := json.Marshal(value) // Strings and times always encode.
	return string(data)
}

// setAnnotation removes one whose value is empty.
func setAnnotation(meta *metav1.ObjectMeta, key, value string) {
	if value == "" {
		delete(meta.Annotations, key)
	} else {
		metav1.SetMetaDataAnnotation(meta, key, value)
	}
}

func (k marker) annotate(ctx context.Context, m *machine, wanted map[string]string) error {
	maps.DeleteFunc(wanted, func(key, value string) bool { return m.claim.Annotations[key] == value })
	if len(wanted) == 0 {
		return nil
	}
	claim := m.claim.DeepCopy()
	for key, value := range wanted {
		setAnnotation(&claim.ObjectMeta, key, value)
	}
	if err := k.kube.Patch(ctx, claim, client.MergeFrom(m.claim)); err != nil {
		return fmt.Errorf("annotating NodeClaim %s: %w", claim.Name, err)
	}
	m.claim = claim
	return nil
}

func (k marker) patchNode(ctx context.Context, m *machine, change func(*corev1.Node)) error {
	if m.node == nil {
		return nil
	}
	node := m.node.DeepCopy()
	change(node)
	if equality.Semantic.DeepEqual(node, m.node) {
		return nil
	}
	if err := k.kube.Patch(ctx, node, client.MergeFromWithOptions(m.node, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	m.node = node
	return nil
}
