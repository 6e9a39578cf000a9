package volume

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
)

const (
	// annotationRequested is when a claim's disk was last asked for.
	annotationRequested = "k8s.oxide/disk-requested"
	// lateRequest is how long a request that we have given up on may take to reach the rack all the same.
	lateRequest = 5 * time.Minute
)

// Provisioner looks at all claims together, because pods tie them into sets.
//
// No collector may delete a volume's disk, so none may be left without a volume. A claim therefore has a finalizer from
// before its disk is made until its volume exists and no request is on its way. One that is deleted meanwhile still
// gets its volume.
type Provisioner struct {
	*Config
	metrics *metrics
	// resting holds the names of the sets whose last try has failed.
	resting *cache.Expiring
	// answered holds the UIDs of the claims for whose disk the rack has answered every request.
	answered *cache.Expiring
}

// Register adds the controller to the manager.
func (p *Provisioner) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.volume.provisioner").Complete(periodic.Every(interval, "provisioning volumes", p.Provision))
}

// Provision makes one pass over the claims.
func (p *Provisioner) Provision(ctx context.Context) error {
	state, err := volumeset.Read(ctx, p.Kube)
	if err != nil {
		return err
	}
	errs := []error{p.report(ctx, state), p.removeStranding(ctx, state)}
	for _, request := range state.Requests() {
		if _, resting := p.resting.Get(request.Set); !resting {
			errs = append(errs, p.failed(ctx, request, p.provide(ctx, request)))
		}
	}
	for _, claim := range state.Claims {
		if !claim.NeedsDisk() {
			errs = append(errs, ignoreStale(p.release(ctx, claim)))
		}
	}
	return errors.Join(errs...)
}

func (p *Provisioner) report(ctx context.Context, state *volumeset.State) error {
	var unmet float64
	for _, claim := range state.Claims {
		if problem := state.ClaimProblem(claim); problem.Exists() {
			unmet++
			p.warn(claim.PersistentVolumeClaim, problem)
		} else if claim.NeedsDisk() && len(claim.Pods) == 0 {
			p.publish(claim.PersistentVolumeClaim, corev1.EventTypeNormal, "WaitForFirstConsumer", "The disk is made once a pod uses the claim.")
		}
	}
	p.metrics.unmet.Set(unmet)
	p.metrics.volumes.Set(float64(len(state.Volumes)))
	if len(state.Claims)+len(state.Volumes) == 0 {
		return nil
	}
	var pending corev1.PodList
	if err := p.Kube.List(ctx, &pending, client.MatchingFields{"spec.nodeName": ""}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing pending pods: %w", err)
	}
	for i := range pending.Items {
		p.warn(&pending.Items[i], state.PodProblem(&pending.Items[i]))
	}
	return nil
}

// removeStranding removes a node that booted before the disk for which its pod waits was made.
func (p *Provisioner) removeStranding(ctx context.Context, state *volumeset.State) error {
	node := volumeset.Stranding(state, p.Clock)
	if node == nil {
		return nil
	}
	_, err := p.remove(ctx, node, "because its pod needs a disk that only a new node can have")
	return ignoreStale(err)
}

// provide makes no disk unless the quota has room for all, since their pod needs every one.
func (p *Provisioner) provide(ctx context.Context, request volumeset.Request) error {
	var need oxide.Resources
	disks := make([]oxide.Disk, len(request.Claims))
	for i, claim := range request.Claims {
		made, err := p.Inventory.Disks.Select(ctx, snapshotAge, func(disk oxide.Disk) bool { return isDiskOf(claim.Mark(p.ClusterID), disk) })
		if err != nil {
			return fmt.Errorf("listing disks: %w", err)
		} else if len(made) == 0 {
			need.Storage += claim.Size()
		} else {
			disks[i] = made[0]
		}
	}
	if uid := request.Claims[0].UID; need.Storage > 0 {
		if _, refusal := p.Quota.Assume(ctx, uid, "", []oxide.Resources{need}); refusal != nil {
			return quotaProblem(fmt.Sprintf("%d GiB", need.Storage/oxide.GiB))
		}
		defer p.Quota.Commit(uid)
	}
	for i, claim := range request.Claims {
		if err := p.provideOne(ctx, claim, request.Set, disks[i].ID); err != nil {
			return err
		}
	}
	return nil
}

func isDiskOf(owner ownership.Mark, disk oxide.Disk) bool {
	return strings.Contains(disk.Description, string(owner.UID)) && owner.Owns(disk.Description)
}

func quotaProblem(what string) volumeset.Problem {
	return volumeset.Problem{Reason: volumeset.QuotaExceeded, Message: "the silo's storage quota has no room for " + what,
		Fix: "Delete unused disks and snapshots, lower --quota-reserve, or ask the rack's operator to raise it."}
}

// provideOne goes on with the disk of an earlier try, if it is given the ID of one.
func (p *Provisioner) provideOne(ctx context.Context, claim *volumeset.Claim, set, diskID string) (err error) {
	if diskID != "" {
		disk, err := p.Inventory.Disks.Read(ctx, diskID)
		if err != nil {
			return err
		}
		return p.createVolume(ctx, claim, set, disk)
	}
	owner := claim.Mark(p.ClusterID)
	spec := oxide.DiskCreate{Name: owner.VolumeDiskName(), Description: owner.String(), Size: claim.Size()}
	if spec.SnapshotID, err = p.snapshotFor(ctx, claim); err != nil {
		return err
	}
	allAnswered := !p.inDoubt(claim)
	p.answered.Delete(claim.UID)
	if err := p.update(ctx, claim, func(c *corev1.PersistentVolumeClaim) {
		controllerutil.AddFinalizer(c, volumeset.Finalizer)
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, annotationRequested, p.Clock.Now().UTC().Format(time.RFC3339))
	}); err != nil {
		return err
	}
	disk, err := p.Inventory.CreateDisk(ctx, spec)
	refused := err != nil && !oxide.IsRetryLater(err) && !oxide.IsExists(err)
	if err == nil {
		p.metrics.created.Inc()
		err = p.createVolume(ctx, claim, set, disk)
	} else if oxide.ClassOf(err) == oxide.Quota {
		err = quotaProblem("disk " + spec.Name)
	}
	if allAnswered && (err == nil || refused) {
		p.answered.Set(claim.UID, nil, lateRequest)
	}
	return err
}

// inDoubt reports whether a request for the claim's disk may still be on its way.
func (p *Provisioner) inDoubt(claim *volumeset.Claim) bool {
	requested, err := time.Parse(time.RFC3339, claim.Annotations[annotationRequested])
	_, answered := p.answered.Get(claim.UID)
	return err == nil && !answered && p.Clock.Since(requested) < lateRequest
}

func (p *Provisioner) update(ctx context.Context, claim *volumeset.Claim, change func(*corev1.PersistentVolumeClaim)) (err error) {
	claim.PersistentVolumeClaim, err = patch(ctx, p.Kube, claim.PersistentVolumeClaim, change)
	return err
}

// snapshotFor says the same of every snapshot that the claim may not have, so that it tells nothing of other tenants.
func (p *Provisioner) snapshotFor(ctx context.Context, claim *volumeset.Claim) (id string, err error) {
	name := claim.Snapshot()
	if name == "" {
		return "", nil
	}
	snapshots, err := p.Inventory.Client.SnapshotList(ctx)
	if err != nil {
		return "", fmt.Errorf("listing snapshots: %w", err)
	}
	problem := volumeset.Problem{Reason: volumeset.SnapshotUnusable, Message: fmt.Sprintf("no snapshot %.64q has been taken in namespace %s of this cluster", name, claim.Namespace),
		Fix: "Create the claim again with a name that kubectl oxide snapshot has printed there."}
	for _, snapshot := range snapshots {
		mark, ours := ownership.Ours(snapshot.Description, p.ClusterID, ownership.Snapshot)
		switch {
		case snapshot.Name != name || !ours || !strings.HasPrefix(mark.Name, claim.Namespace+"/"):
		case snapshot.State != "ready":
			problem.Message, problem.Fix = "snapshot "+name+" is "+snapshot.State, "Wait for it, or take another."
		case snapshot.Size > claim.Size():
			problem.Message = fmt.Sprintf("claim %s is smaller than snapshot %s", claim.Key(), name)
			problem.Fix = fmt.Sprintf("Create it again with %dGi or more.", snapshot.Size/oxide.GiB)
		default:
			return snapshot.ID, nil
		}
	}
	return "", problem
}

// volumeName is the name that Kubernetes gives to every provisioned volume.
func volumeName(claim *corev1.ObjectReference) string { return "pvc-" + string(claim.UID) }

func (p *Provisioner) createVolume(ctx context.Context, claim *volumeset.Claim, set string, disk oxide.Disk) error {
	// The rack may yet undo a create whose answer we did not get.
	if disk.Status.State == oxide.DiskCreating {
		return fmt.Errorf("the rack is still creating disk %s", disk.Name)
	}
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	volume := volumeset.NewVolume(volumeName(ref), set, disk)
	volume.Finalizers, volume.Annotations[storagehelpers.AnnDynamicallyProvisioned] = []string{volumeset.Finalizer}, volumeset.Provisioner
	spec := &volume.Spec
	spec.ClaimRef, spec.AccessModes, spec.VolumeMode = ref, claim.Spec.AccessModes, claim.Spec.VolumeMode
	if class := claim.Class; class != nil {
		spec.StorageClassName, spec.MountOptions = class.Name, class.MountOptions
		spec.PersistentVolumeReclaimPolicy = ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		if fsType := class.Parameters[volumeset.ParameterFSType]; fsType != "" {
			spec.Local.FSType = &fsType
		}
	}
	if err := p.Kube.Create(ctx, volume); err != nil {
		return client.IgnoreAlreadyExists(fmt.Errorf("creating PersistentVolume %s: %w", volume.Name, err))
	}
	p.publish(claim.PersistentVolumeClaim, corev1.EventTypeNormal, "ProvisioningSucceeded", fmt.Sprintf("Made disk %s, in volume set %s.", disk.Name, set))
	return nil
}

// failed stores why a request has failed, if it has, for the next pass to report and for the plugin.
func (p *Provisioner) failed(ctx context.Context, request volumeset.Request, err error) error {
	if ignoreStale(err) == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	p.resting.Set(request.Set, nil, retryAfter)
	problem, known := errors.AsType[volumeset.Problem](err)
	if !known {
		problem = volumeset.Problem{Reason: volumeset.ProvisioningFailed, Message: err.Error(), Fix: "It is tried again."}
	}
	if apierrors.IsForbidden(err) {
		problem.Fix = "Set volumes.enabled in the provider's chart."
	}
	var errs []error
	for _, claim := range request.Claims {
		p.warn(claim.PersistentVolumeClaim, problem)
		errs = append(errs, ignoreStale(p.update(ctx, claim, func(c *corev1.PersistentVolumeClaim) { volumeset.StoreProblem(&c.ObjectMeta, problem) })))
	}
	return errors.Join(errs...)
}

// release takes our marks off a claim that needs no disk any more. If it has a disk and no volume, it first gets one,
// and the reclaim policy then decides as usual.
func (p *Provisioner) release(ctx context.Context, claim *volumeset.Claim) error {
	if p.inDoubt(claim) {
		return nil
	}
	provided := claim.Volume != nil && claim.Volume.Name == volumeName(&corev1.ObjectReference{UID: claim.UID})
	if !provided && controllerutil.ContainsFinalizer(claim, volumeset.Finalizer) {
		owner := claim.Mark(p.ClusterID)
		disk, err := p.Inventory.Disks.Read(ctx, owner.VolumeDiskName())
		if err == nil && isDiskOf(owner, disk) {
			err = p.createVolume(ctx, claim, volumeset.NewSetName(claim.Name, string(claim.UID)), disk)
		}
		if oxide.IgnoreGone(err) != nil {
			return err
		}
	}
	return p.update(ctx, claim, func(c *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(c, volumeset.Finalizer)
		delete(c.Annotations, annotationRequested)
		volumeset.StoreProblem(&c.ObjectMeta, volumeset.Problem{})
	})
}

// ignoreStale drops the errors of an object that has changed or gone since it was read. The next pass sees how.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
