package explain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// The causes of a PersistentVolumeClaim, beside the reasons of package volumeset.
const (
	NoStorageClass     Cause = "NoStorageClass"
	NoPersistentVolume Cause = "NoPersistentVolume"
	AwaitsPod          Cause = "AwaitsPod"
	Provisioning       Cause = "Provisioning"
	Served             Cause = "Served"
	// AwaitsDisks is a NodeClaim's, and its pods'.
	AwaitsDisks Cause = "AwaitsDisks"
)

// Volumes explains PersistentVolumeClaims, and what they keep pods and nodes waiting for.
type Volumes struct {
	// State is empty if Err is set. Most objects can be explained without it.
	*volumeset.State
	Err   error
	facts *Facts
}

func readVolumes(ctx context.Context, f *Facts) Volumes {
	state, err := volumeset.Read(ctx, f.Kube)
	if err != nil {
		state = &volumeset.State{}
	}
	return Volumes{state, err, f}
}

func ofProblem(problem volumeset.Problem) Reason {
	return Reason{Cause(problem.Reason), problem.Message, problem.Fix}
}

// Explain explains a claim.
func (v Volumes) Explain(ctx context.Context, claim *corev1.PersistentVolumeClaim) Explanation {
	e := Explanation{Kind: "PersistentVolumeClaim", Name: cluster.Name(claim)}
	switch ours := v.Claim(client.ObjectKeyFromObject(claim)); {
	case v.Err != nil:
		e.Reason = because(Undetermined, "%v", v.Err)
	case ours == nil:
		e.Reason = v.notOurs(ctx, claim)
	default:
		e.Reason = v.Reason(ours)
	}
	return e
}

func (v Volumes) notOurs(ctx context.Context, claim *corev1.PersistentVolumeClaim) Reason {
	const fix = "The provider's chart installs one with volumes.enabled."
	var class storagev1.StorageClass
	switch name := storagehelpers.GetPersistentVolumeClaimClass(claim); {
	case claim.Spec.VolumeName != "" && apierrors.IsNotFound(v.facts.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &corev1.PersistentVolume{})):
		return because(NoPersistentVolume, "its PersistentVolume %s does not exist", claim.Spec.VolumeName).
			fix("Delete the claim. If its disk is still there, `kubectl oxide adopt` prints a new one for it.")
	case claim.Spec.VolumeName != "":
		return because(NotManaged, "it names PersistentVolume %s, which does not give it one of the rack's disks", claim.Spec.VolumeName)
	case name == "":
		return because(NoStorageClass, "it names no StorageClass").fix("Create it again with one of the provisioner %s. %s", volumeset.Provisioner, fix)
	case apierrors.IsNotFound(v.facts.Kube.Get(ctx, client.ObjectKey{Name: name}, &class)):
		return because(NoStorageClass, "its StorageClass %s does not exist", name).fix("Create it with the provisioner %s. %s", volumeset.Provisioner, fix)
	}
	return because(NotManaged, "its StorageClass %s is of the provisioner %s, and not %s", class.Name, class.Provisioner, volumeset.Provisioner)
}

// Unmet says why a claim is not met, or why one of its pods cannot have it.
func (v Volumes) Unmet(claim *volumeset.Claim) (Reason, bool) {
	if problem := v.ClaimProblem(claim); problem.Exists() {
		return ofProblem(problem), true
	}
	return v.failure(claim)
}

// failure goes by an Event, because a provider that may not write to claims cannot store that problem on one.
func (v Volumes) failure(claim *volumeset.Claim) (Reason, bool) {
	reason, found := v.facts.recentWarning(claim.UID, string(volumeset.ProvisioningFailed))
	reason.Message = "claim " + claim.Key().String() + " gets no disk: " + strings.TrimPrefix(reason.Message, "the volume cannot be served: ")
	return reason, found && claim.NeedsDisk()
}

// Reason is that of one of our claims.
func (v Volumes) Reason(claim *volumeset.Claim) Reason {
	if claim.DeletionTimestamp != nil && len(claim.Pods) > 0 {
		return because(Deleting, "is removed once pod %s has gone", claim.Pods[0].Name)
	} else if claim.DeletionTimestamp != nil {
		return because(Deleting, "is being removed")
	}
	if reason, unmet := v.Unmet(claim); unmet {
		return reason
	}
	if claim.Volume != nil {
		return v.served(claim.Volume)
	}
	if len(claim.Pods) == 0 {
		return because(AwaitsPod, "its disk is made once a pod uses it")
	}
	// A pod's claims get their disks together or not at all.
	for _, pod := range claim.Pods {
		if reason, found := v.pod(pod); found {
			return reason.after("it waits with pod %s: ", pod.Name)
		}
	}
	if reason, down := v.facts.ProviderDown(); down {
		return reason
	}
	return because(Provisioning, "its disk is being made").fix("Wait a few seconds. If this lasts, read the provider's log.")
}

func (v Volumes) served(volume *corev1.PersistentVolume) Reason {
	where := "on no node now"
	if node := v.NodeOf(volume); node != "" {
		where = "on node " + node
	}
	return because(Served, "has disk %s of %s, in volume set %s, %s",
		volumeset.DiskOf(volume), output.Size(volume.Spec.Capacity.Storage().Value()), volumeset.SetOf(volume), where)
}

// NodeOf names the node of its set that was last given a volume's disk, if it is still there.
func (v Volumes) NodeOf(volume *corev1.PersistentVolume) string {
	var holder *karpv1.NodeClaim
	for i := range v.facts.NodeClaims {
		claim := &v.facts.NodeClaims[i]
		if attached := volumeset.AttachmentOf(claim); slices.Contains(attached.Disks, volumeset.DiskOf(volume)) &&
			claim.Labels[volumeset.Label] == volumeset.SetOf(volume) && (holder == nil || attached.Time.After(volumeset.AttachmentOf(holder).Time)) {
			holder = claim
		}
	}
	if holder == nil {
		return ""
	}
	return cluster.NodeName(holder)
}

// pod says why a pod cannot have its volumes.
func (v Volumes) pod(pod *corev1.Pod) (Reason, bool) {
	if !podutils.IsActive(pod) {
		return Reason{}, false
	}
	if problem := v.PodProblem(pod); problem.Exists() {
		return ofProblem(problem), true
	}
	for _, claim := range v.ClaimsOf(pod) {
		if reason, failed := v.failure(claim); failed {
			return reason, true
		}
	}
	return Reason{}, false
}

// handover says what a NodeClaim that awaits disks waits for.
func (v Volumes) handover(claim *karpv1.NodeClaim) Reason {
	const stopped = "its instance stays stopped until it has its volumes' disks: "
	classes, claims := v.facts.NodeClasses, v.facts.NodeClaims
	class := slices.IndexFunc(classes, func(c v1alpha1.OxideNodeClass) bool { return c.Name == claim.Spec.NodeClassRef.Name })
	if v.Err != nil {
		return because(AwaitsDisks, stopped+"%v", v.Err)
	} else if class < 0 {
		return because(AwaitsDisks, stopped+"its OxideNodeClass %s does not exist", claim.Spec.NodeClassRef.Name).fix("Create it again.")
	}
	next := volumeset.NextHandover(v.State, claim, &classes[class], v.facts.clock)
	leaving := slices.IndexFunc(claims, func(c karpv1.NodeClaim) bool {
		return c.DeletionTimestamp != nil && c.Labels[volumeset.Label] == claim.Labels[volumeset.Label] && len(volumeset.AttachmentOf(&c).Disks) > 0
	})
	switch {
	case next.Refusal != "":
		return because(AwaitsDisks, "it cannot have its volumes' disks, and is about to be removed: %s", next.Refusal)
	case next.Remove != nil:
		return because(AwaitsDisks, stopped+"node %s has them, and is about to be drained", cluster.NodeName(next.Remove))
	case leaving >= 0:
		old := cluster.NodeName(&claims[leaving])
		return because(AwaitsDisks, stopped+"node %s has them, and is being removed", old).fix("If this lasts, run `kubectl oxide explain node/%s`.", old)
	}
	return because(AwaitsDisks, stopped+"%s", cmp.Or(next.Waiting, "they are attached as soon as the rack has them free")).
		fix("If this lasts, see `kubectl describe nodeclaim %s`.", claim.Name)
}

// successor says what keeps the replacement of a node with volumes from taking them.
func (v Volumes) successor(old *karpv1.NodeClaim) (Reason, bool) {
	for i := range v.facts.NodeClaims {
		claim := &v.facts.NodeClaims[i]
		if volumeset.AwaitsDisks(claim) && claim.DeletionTimestamp == nil && claim.Labels[volumeset.Label] == old.Labels[volumeset.Label] {
			reason := v.handover(claim).after("its volumes are to move to NodeClaim %s: ", claim.Name)
			reason.Cause = BeingReplaced
			return reason, true
		}
	}
	return Reason{}, false
}
