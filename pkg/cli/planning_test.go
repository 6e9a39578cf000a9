package cli

import (
	"fmt"
	"strconv"
	"time"

	opstatus "github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
)

// planning is a cluster whose provider runs, and offers each NodePool the shapes 2-4, 4-8 and 8-16.
// A test changes its parts, and then calls store.
type planning struct {
	*world
	class    *v1alpha1.OxideNodeClass
	pool     *karpv1.NodePool
	settings providerstatus.Settings
	// Shapes with shortFrom vCPUs or more are unavailable, if it is set.
	shortFrom int64
	shortage  providerstatus.Reason
	objects   []client.Object
}

func (w *world) planning() *planning {
	p := &planning{world: w, class: nodeClass("default"), pool: nodePool("default")}
	p.settings = providerstatus.Settings{
		FeatureGates: options.FeatureGates{ReservedCapacity: true, TerminateFirstDrift: true}, IgnoreDRARequests: true,
		WellKnownLabels: []string{v1alpha1.LabelInstanceCPU, v1alpha1.LabelReservationID, v1alpha1.LabelProject},
	}
	p.shortage = providerstatus.Reason{Reason: "QuotaExceeded", Message: "The silo's quota has no room (too few vCPUs). Free some of it."}
	p.pool.Spec.Disruption = karpv1.Disruption{ConsolidateAfter: karpv1.MustParseNillableDuration("1m"), Budgets: []karpv1.Budget{{Nodes: "1"}}}
	return p.with(p.class, p.pool)
}

func (p *planning) with(objects ...client.Object) *planning {
	p.objects = append(p.objects, objects...)
	return p
}

func (p *planning) store() *world {
	p.t.Helper()
	status := providerstatus.Status{Settings: p.settings, NodePools: map[string]providerstatus.NodePool{}}
	for _, object := range p.objects {
		if pool, ok := object.(*karpv1.NodePool); ok && pool.Spec.Template.Spec.NodeClassRef.Group == v1alpha1.Group {
			status.NodePools[pool.Name] = p.offer(pool)
		}
	}
	published, err := status.ConfigMap()
	p.must(err)
	p.add(append(p.objects, published)...)
	return p.world
}

func shapeLabels(cpus int64) map[string]string {
	return map[string]string{
		corev1.LabelInstanceTypeStable: fmt.Sprintf("%d-%d", cpus, 2*cpus), v1alpha1.LabelInstanceCPU: strconv.FormatInt(cpus, 10),
		corev1.LabelTopologyZone: "rack", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand, corev1.LabelArchStable: "amd64", v1alpha1.LabelProject: "demo",
	}
}

func shapeCapacity(cpus int64) corev1.ResourceList {
	return amounts("cpu", strconv.FormatInt(cpus, 10), "memory", fmt.Sprintf("%dGi", 2*cpus), "ephemeral-storage", "30Gi", "pods", "110")
}

func (p *planning) offer(pool *karpv1.NodePool) providerstatus.NodePool {
	offered := providerstatus.NodePool{UID: pool.UID, Unavailable: map[string][]*providerstatus.Reason{}}
	for _, cpus := range []int64{2, 4, 8} {
		labels := shapeLabels(cpus)
		name, available := labels[corev1.LabelInstanceTypeStable], p.shortFrom == 0 || cpus < p.shortFrom
		offering := &karpcloud.Offering{Price: float64(cpus), Available: available, Requirements: scheduling.NewLabelRequirements(map[string]string{
			corev1.LabelTopologyZone: "rack", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		})}
		offered.InstanceTypes = append(offered.InstanceTypes, &karpcloud.InstanceType{
			Name: name, Requirements: scheduling.NewLabelRequirements(labels), Offerings: karpcloud.Offerings{offering},
			Capacity: shapeCapacity(cpus), Overhead: &karpcloud.InstanceTypeOverhead{KubeReserved: amounts("cpu", "100m")},
		})
		if !available {
			offered.Unavailable[name] = []*providerstatus.Reason{&p.shortage}
		}
	}
	return offered
}

// amounts takes name, quantity pairs.
func amounts(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

func asks(pairs ...string) []corev1.Container {
	return []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amounts(pairs...)}}}
}

// pending adds a pod that the scheduler has given up on.
func (p *planning) pending(name, cpu string) *corev1.Pod {
	unplaced := p.running(name, "", cpu)
	unplaced.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "Insufficient cpu"}}
	return unplaced
}

func (p *planning) running(name, nodeName, cpu string) *corev1.Pod {
	placed := pod(name, nodeName)
	placed.Spec.Containers, placed.Labels["app"] = asks("cpu", cpu), name
	p.with(placed)
	return placed
}

// booting adds a NodeClaim whose instance has not joined.
func (p *planning) booting(name string, cpus int64) (*karpv1.NodeClaim, *corev1.Node) {
	claim, n, _ := p.karpenterNode(name)
	claim.Labels = shapeLabels(cpus)
	claim.Labels[karpv1.NodePoolLabelKey] = p.pool.Name
	claim.Status.Capacity, claim.Status.Allocatable = shapeCapacity(cpus), shapeCapacity(cpus)
	claim.Status.NodeName, claim.Status.Conditions = "", conditions(karpv1.ConditionTypeLaunched)
	p.with(claim)
	return claim, n
}

// working adds a node that is initialised.
func (p *planning) working(name string, cpus int64) (*karpv1.NodeClaim, *corev1.Node) {
	claim, n := p.booting(name, cpus)
	claim.Status.NodeName, n.Labels = name, shapeLabels(cpus)
	claim.Status.Conditions = conditions(karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized)
	n.Labels[karpv1.NodePoolLabelKey], n.Labels[corev1.LabelHostname] = p.pool.Name, name
	n.Labels[karpv1.NodeRegisteredLabelKey], n.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
	n.Status.Capacity, n.Status.Allocatable = shapeCapacity(cpus), shapeCapacity(cpus)
	p.with(n)
	return claim, n
}

func (p *planning) set(claim *karpv1.NodeClaim, conditionType, reason string) {
	claim.Status.Conditions = append(claim.Status.Conditions, opstatus.Condition{
		Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.NewTime(p.Clock.Now().Add(-time.Minute)),
	})
}

func (p *planning) require(key string, operator corev1.NodeSelectorOperator, values ...string) {
	spec := &p.pool.Spec.Template.Spec
	spec.Requirements = append(spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: operator, Values: values})
}

// mount gives a pod a bound volume that needs a node with a label.
func (p *planning) mount(owner *corev1.Pod, key, value string) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: named(owner.Namespace, owner.Name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv-" + owner.Name}}
	claim.Annotations["pv.kubernetes.io/bind-completed"] = "yes"
	volume := &corev1.PersistentVolume{ObjectMeta: named("", claim.Spec.VolumeName)}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
		{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}},
	}}}
	owner.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}}}
	p.with(claim, volume)
}
