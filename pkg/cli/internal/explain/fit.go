package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	karpscheduling "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/dryrun"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
)

// The causes of a [Verdict], beside a NodePool's own and the provider's refusals.
const (
	TaintNotTolerated Cause = "TaintNotTolerated"
	SelectorMismatch  Cause = "SelectorMismatch"
	VolumeTopology    Cause = "VolumeTopology"
	TooLarge          Cause = "TooLarge"
	DaemonSetOverhead Cause = "DaemonSetOverhead"
	HostPortTaken     Cause = "HostPortTaken"
	PodTopology       Cause = "PodTopology"
	MinValues         Cause = "MinValues"
	StaticNodePool    Cause = "StaticNodePool"
	LimitReached      Cause = "LimitReached"
	Outcompeted       Cause = "Outcompeted"
)

// rank is how close a NodePool comes to taking a pod. Most are simply meant for other pods, and their verdicts are noise.
type rank int

const (
	notSelected rank = iota
	selectedButTainted
	selectedButBroken
	doesNotFit
	fitsButBroken
	fitsButFull
)

// fit finds why one NodePool launches no node for one pod.
//
// Karpenter's error names the last filter that failed. When the quota rules out all large shapes, it says that no type
// has enough resources, and when a limit does, the same. So the scheduler is run again with every obstacle gone, and
// with the pod stripped to its selectors. Then they are put back one at a time, and the first that fails is the cause.
type fit struct {
	facts *Facts
	round *round
	pool  *karpv1.NodePool
	pod   *corev1.Pod
}

func (f fit) verdict(ctx context.Context) Verdict {
	reason, rank := f.judge(ctx)
	return Verdict{f.pool.Name, reason, rank}
}

var (
	plenty        = dryrun.Without{Shortages: true}
	plentyAndBare = dryrun.Without{Shortages: true, DaemonSets: true}
)

func (f fit) judge(ctx context.Context) (Reason, rank) {
	fault, faulty := poolFault(f.facts, f.pool)
	ideal, err := f.round.Try(ctx, f.pod, f.pool, plenty)
	switch {
	case err == nil && faulty:
		return fault, fitsButBroken
	case err == nil && f.pool.Spec.Replicas != nil:
		return because(StaticNodePool, "it is static, and does not grow for pods").fix("Raise its replicas, or add a NodePool without replicas."), fitsButBroken
	case err == nil:
		return f.shortage(ctx, ideal), fitsButFull
	}
	// A NodePool that cannot launch at all has no instance types to try. Its template tells whether it is meant for the pod.
	if _, err := f.round.Try(ctx, tolerant(&corev1.Pod{}), f.pool, plentyAndBare); err != nil {
		if !faulty {
			fault = unpublished(f.facts, f.pool, err)
		}
		if mismatch, found := f.selectorMismatch(nil); found {
			return mismatch, notSelected
		}
		if tainted, found := f.taint(); found {
			return tainted, notSelected
		}
		return fault, selectedButBroken
	}
	return f.misfit(ctx)
}

// misfit finds the part of the pod that no node of the NodePool could ever satisfy.
func (f fit) misfit(ctx context.Context) (Reason, rank) {
	pod := tolerant(&corev1.Pod{ObjectMeta: f.pod.ObjectMeta})
	pod.Labels, pod.OwnerReferences, pod.Spec.NodeSelector = nil, nil, f.pod.Spec.NodeSelector
	if affinity := f.pod.Spec.Affinity; affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	selected, err := f.round.Try(ctx, pod, f.pool, plentyAndBare)
	if err != nil {
		return f.unselected(ctx, err), notSelected
	}
	if tainted, found := f.taint(); found {
		return tainted, selectedButTainted
	}
	pod.Spec.Volumes = f.pod.Spec.Volumes
	if _, err := f.round.Try(ctx, pod, f.pool, plentyAndBare); err != nil {
		return because(VolumeTopology, "none of its nodes could use the pod's volumes: %v", err).
			fix("Use a StorageClass or a volume whose topology includes the rack's zone."), doesNotFit
	}
	requests := resources.RequestsForPods(f.pod)
	delete(requests, corev1.ResourcePods)
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}
	roomy, err := f.round.Try(ctx, pod, f.pool, plentyAndBare)
	if err != nil {
		return tooLarge(requests, selected.InstanceTypeOptions, err), doesNotFit
	}
	if _, err := f.round.Try(ctx, pod, f.pool, plenty); err != nil {
		return f.daemonSetOverhead(ctx, pod, roomy), doesNotFit
	}
	if _, err := f.round.Try(ctx, f.pod, f.pool, plentyAndBare); err != nil {
		return podTopology(err), doesNotFit
	}
	return because(HostPortTaken, "a DaemonSet has one of the pod's host ports on every new node").
		fix("Use another host port, or keep that DaemonSet off the NodePool."), doesNotFit
}

func tolerant(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return pod
}

func (f fit) taint() (Reason, bool) {
	for _, taint := range f.pool.Spec.Template.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && (scheduling.Taints{taint}).ToleratesPod(f.pod) != nil {
			return because(TaintNotTolerated, "the pod does not tolerate its taint %s", taint.ToString()).
				fix("Add that toleration to the pod, or add a NodePool without the taint."), true
		}
	}
	return Reason{}, false
}

func (f fit) unselected(ctx context.Context, err error) Reason {
	if all, allErr := f.round.Try(ctx, tolerant(&corev1.Pod{}), f.pool, plentyAndBare); allErr == nil {
		if mismatch, found := f.selectorMismatch(all.InstanceTypeOptions); found {
			return mismatch
		}
	}
	if reason, found := minValues(err); found {
		return reason
	}
	return because(SelectorMismatch, "none of its nodes meets all of the pod's requirements together: %s", scheduling.NewStrictPodRequirements(f.pod)).
		fix("Loosen the pod's node selector or affinity.")
}

// rackWide are the labels that have one value on every node of a rack.
var rackWide = []string{corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion}

// selectorMismatch names a requirement of the pod that the NodePool's template rules out, or else all the given types do.
func (f fit) selectorMismatch(types karpcloud.InstanceTypes) (Reason, bool) {
	template, wanted := karpscheduling.NewNodeClaimTemplate(f.pool).Requirements, scheduling.NewStrictPodRequirements(f.pod)
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		one, values := scheduling.NewRequirements(wanted[key]), valuesOf(key, template, types)
		if template.IsCompatible(one, scheduling.AllowUndefinedWellKnownLabels) && (len(values) == 0 || slices.ContainsFunc(values, wanted[key].Has)) {
			continue
		}
		reason := because(SelectorMismatch, "the pod requires %s, but ", wanted[key])
		switch ours := nodepoolcheck.Equivalent(key); {
		case nodepoolcheck.IsForeignLabel(key):
			reason.Message += "that is another cloud's label"
			reason.Fix = "Remove the requirement."
			if ours != "" {
				reason.Fix = "Require " + ours + " instead."
			}
		case len(values) > 0:
			reason.Message += "its nodes have " + output.Some(values)
			reason.Fix = "Require one of those, or add a NodePool that has the value."
			if slices.Contains(rackWide, key) || key == karpv1.CapacityTypeLabelKey && wanted[key].Has(karpv1.CapacityTypeSpot) {
				reason.Fix = "No node on the rack can have that. Change or remove the requirement."
			}
		case template.Has(key):
			reason.Message += "it requires " + template[key].String()
			reason.Fix = "Change one of the two."
		default:
			reason.Message += "it does not set that label"
			reason.Fix = "Add the label to a NodePool's template, or correct the pod."
		}
		return reason, true
	}
	return Reason{}, false
}

// valuesOf lists the values that a label can have on a NodePool's nodes, with numbers in their order.
func valuesOf(key string, template scheduling.Requirements, types karpcloud.InstanceTypes) []string {
	values := sets.New[string]()
	add := func(requirements scheduling.Requirements) {
		if requirement := requirements.Get(key); requirement.Operator() == corev1.NodeSelectorOpIn {
			values.Insert(requirement.Values()...)
		}
	}
	for _, instanceType := range types {
		add(instanceType.Requirements)
	}
	if values.Len() == 0 {
		add(template)
	}
	allowed := slices.DeleteFunc(values.UnsortedList(), func(value string) bool { return !template.Get(key).Has(value) })
	slices.SortFunc(allowed, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	return allowed
}

func minValues(err error) (Reason, bool) {
	problem, _, _ := strings.Cut(err.Error(), ", requirements=")
	return because(MinValues, "too few instance types suit the pod: %s", problem).fix("Lower the NodePool's minValues."), strings.Contains(problem, "minValues")
}

func podTopology(err error) Reason {
	problem, _, _ := strings.Cut(err.Error(), ", podDomains = ")
	if problem != err.Error() {
		problem += ")"
	}
	return because(PodTopology, "no new node would meet the pod's spread or affinity, or another pod's anti-affinity: %s", problem).
		fix("Make the constraint a preference, start the pods that it needs, or use a topology key that the NodePool's nodes have.")
}

func tooLarge(requests corev1.ResourceList, types karpcloud.InstanceTypes, err error) Reason {
	most := mostAllocatable(types)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		wanted, had := requests[name], most[name]
		if wanted.Cmp(had) <= 0 {
			continue
		}
		reason := because(TooLarge, "the pod asks for %s, and its largest node has %s for pods", amount(name, wanted), amount(name, had))
		switch name {
		case corev1.ResourceCPU, corev1.ResourceMemory:
			return reason.fix("Ask for less, or allow larger shapes in the NodePool's requirements and with --max-instance-size.")
		case corev1.ResourceEphemeralStorage:
			return reason.fix("Ask for less, or give the OxideNodeClass a larger boot disk or a data disk for the kubelet.")
		}
		return because(TooLarge, "the pod asks for %s, and its nodes are not known to have that", amount(name, wanted)).fix("If they will, declare it in a NodeOverlay.")
	}
	if reason, found := minValues(err); found {
		return reason
	}
	return because(TooLarge, "no one shape has all that the pod asks for: %s", amounts(requests)).fix("Ask for less, or allow more shapes in the NodePool's requirements.")
}

func mostAllocatable(types karpcloud.InstanceTypes) (most corev1.ResourceList) {
	for _, instanceType := range types {
		most = resources.MaxResources(most, instanceType.Allocatable())
	}
	return most
}

// daemonSetOverhead learns the overhead from a node that is planned for a pod which asks for nothing.
func (f fit) daemonSetOverhead(ctx context.Context, pod *corev1.Pod, roomy *karpscheduling.NodeClaim) Reason {
	empty, share := pod.DeepCopy(), ""
	empty.Spec.Containers = nil
	if planned, err := f.round.Try(ctx, empty, f.pool, plenty); err == nil {
		share = ", which take " + amounts(planned.Spec.Resources.Requests)
	}
	most := mostAllocatable(roomy.InstanceTypeOptions)
	return because(DaemonSetOverhead, "the pod does not fit beside the DaemonSets%s; its largest node has %s", share, amounts(corev1.ResourceList{
		corev1.ResourceCPU: most[corev1.ResourceCPU], corev1.ResourceMemory: most[corev1.ResourceMemory],
	})).fix("Allow larger shapes in the NodePool, or lower the requests of the pod or of the DaemonSets.")
}

// shortage finds why a NodePool that suits the pod has no node for it now.
func (f fit) shortage(ctx context.Context, ideal *karpscheduling.NodeClaim) Reason {
	now, err := f.round.Try(ctx, f.pod, f.pool, dryrun.Without{})
	if err != nil {
		reason := f.unavailable(ideal, err)
		if limit, reached := f.limit(ideal); reached {
			reason.Fix += " Also, " + limit.Message + "."
		}
		return reason
	}
	if limit, reached := f.limit(now); reached {
		return limit
	}
	if len(f.pool.Spec.Limits) > 0 && f.round.fitsWithoutLimits(ctx, f.pod) {
		return because(LimitReached, "other pending pods take what is left of its limits").fix("Raise its spec.limits.")
	}
	if err := f.round.placements[f.pod.UID].Err; err != nil && strings.Contains(err.Error(), "topology constraint") {
		return podTopology(err)
	}
	return because(Outcompeted, "it has room for the pod alone, but not together with the other pods that need a node")
}

// unavailable gives the provider's reason for the cheapest shape that would do.
func (f fit) unavailable(ideal *karpscheduling.NodeClaim, err error) Reason {
	published := f.facts.published.NodePools[f.pool.Name]
	// Karpenter narrows a claim to the reservations that it took, and the ideal has them all.
	requirements := scheduling.NewRequirements(ideal.Requirements.Values()...)
	delete(requirements, karpcloud.ReservationIDLabel)
	if !scheduling.NewStrictPodRequirements(f.pod).Has(karpv1.CapacityTypeLabelKey) {
		requirements[karpv1.CapacityTypeLabelKey] = karpscheduling.NewNodeClaimTemplate(f.pool).Requirements.Get(karpv1.CapacityTypeLabelKey)
	}
	for _, instanceType := range ideal.InstanceTypeOptions.OrderByPrice(requirements) {
		if why := published.Why(instanceType.Name, requirements); why != nil {
			return told(Cause(why.Reason), why.Message).after("shape %s would do, but ", instanceType.Name)
		}
	}
	return because(Undetermined, "%v", err)
}

// limit names the limit that the cheapest shape would break, if every shape that would do breaks one.
func (f fit) limit(planned *karpscheduling.NodeClaim) (reason Reason, reached bool) {
	used := f.round.Used(f.pool.Name)
	for _, instanceType := range slices.Backward(planned.InstanceTypeOptions.OrderByPrice(planned.Requirements)) {
		after := resources.Merge(used, instanceType.Capacity, corev1.ResourceList{resources.Node: resource.MustParse("1")})
		names := slices.Sorted(maps.Keys(f.pool.Spec.Limits))
		i := slices.IndexFunc(names, func(name corev1.ResourceName) bool { return resources.Cmp(after[name], f.pool.Spec.Limits[name]) > 0 })
		if i < 0 {
			return Reason{}, false
		}
		name := names[i]
		reason = because(LimitReached, "it has %s, and a node of shape %s would exceed its limit of %s", amount(name, used[name]), instanceType.Name, amount(name, f.pool.Spec.Limits[name])).
			fix("Raise its spec.limits.%s.", name)
	}
	return reason, true
}

func amount(name corev1.ResourceName, quantity resource.Quantity) string {
	switch name {
	case corev1.ResourceCPU:
		if quantity.MilliValue()%1000 == 0 {
			return output.Count(int(quantity.Value()), "vCPU")
		}
		return fmt.Sprintf("%g vCPUs", float64(quantity.MilliValue())/1000)
	case resources.Node:
		return output.Count(int(quantity.Value()), "node")
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return output.Size(quantity.Value()) + " of " + string(name)
	}
	return quantity.String() + " of " + string(name)
}

func amounts(list corev1.ResourceList) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if name != corev1.ResourcePods {
			all = append(all, amount(name, list[name]))
		}
	}
	return strings.Join(all, " and ")
}
