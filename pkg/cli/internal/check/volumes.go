package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	rbacvalidation "k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// volumeCheck judges the volumes on the rack's disks, and what they need.
type volumeCheck struct {
	explain.Volumes
	// forbidden is set if the provider's roles are known to lack what volumes need.
	forbidden bool
	rolesErr  error
}

func readVolumes(ctx context.Context, f *explain.Facts, err error) volumeCheck {
	if err != nil {
		return volumeCheck{Volumes: explain.Volumes{Err: err}}
	}
	c := volumeCheck{Volumes: f.Volumes}
	if provider := f.Installed.Provider; provider != nil && len(c.Classes)+len(c.State.Volumes) > 0 {
		var allowed bool
		allowed, c.rolesErr = mayWriteVolumes(ctx, f.Kube, provider)
		c.forbidden = c.rolesErr == nil && !allowed
	}
	return c
}

// volumeRules are what the chart's value volumes.enabled grants.
var volumeRules = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"persistentvolumes"}, Verbs: []string{"create", "patch", "delete"}},
	{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"patch"}},
}

// mayWriteVolumes reads the roles, as few who may read a cluster may ask for a review of another's access.
func mayWriteVolumes(ctx context.Context, kube client.Reader, provider *cluster.Controller) (bool, error) {
	var bindings rbacv1.ClusterRoleBindingList
	var roles rbacv1.ClusterRoleList
	if err := cmp.Or(kube.List(ctx, &bindings), kube.List(ctx, &roles)); err != nil {
		return false, err
	}
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: provider.Deployment.Namespace, Name: cmp.Or(provider.Deployment.Spec.Template.Spec.ServiceAccountName, "default")}
	bound := sets.New[string]()
	for _, binding := range bindings.Items {
		if slices.Contains(binding.Subjects, account) {
			bound.Insert(binding.RoleRef.Name)
		}
	}
	if bound.Len() == 0 {
		return false, errors.New("no ClusterRoleBinding names its ServiceAccount")
	}
	var rules []rbacv1.PolicyRule
	for _, role := range roles.Items {
		if bound.Has(role.Name) {
			rules = append(rules, role.Rules...)
		}
	}
	covered, _ := rbacvalidation.Covers(rules, volumeRules)
	return covered, nil
}

// run has nothing to say where volumes are not used.
func (c volumeCheck) run(f *facts, projectRead bool) []Finding {
	found := findings{check: "volumes"}
	if c.Err != nil {
		return one(found.check, Skipped, "", "%v", c.Err)
	}
	pools := slices.DeleteFunc(slices.Clone(f.NodePools), func(pool karpv1.NodePool) bool { return !volumeset.OptsIn(&pool) })
	if len(pools)+len(c.Classes)+len(c.State.Volumes) == 0 {
		return nil
	}
	c.judgeClasses(&found)
	for i := range pools {
		judgeVolumePool(&found, &pools[i], f)
	}
	told := sets.New[*corev1.PersistentVolume]()
	for _, claim := range c.Claims {
		if reason, unmet := c.Unmet(claim); unmet {
			found.add(Failure, cmp.Or(reason.Fix, "See the claim's Events."), "PersistentVolumeClaim %s: %s", claim.Key(), reason.Message)
			told.Insert(claim.Volume)
		}
	}
	for _, volume := range c.State.Volumes {
		if problem := c.diskProblem(volume, f, projectRead); problem.Exists() && !told.Has(volume) && !volumeset.IsReleased(volume) {
			found.add(Failure, problem.Fix, "PersistentVolume %s: %s", volume.Name, problem.Message)
		}
	}
	return found.orOK("%s opted in, and no problem with %s", output.Count(len(pools), "NodePool"), output.Count(len(c.Claims), "claim"))
}

func (c volumeCheck) judgeClasses(found *findings) {
	if c.forbidden {
		found.add(Failure, "Set volumes.enabled in the provider's chart.", "the provider may not write PersistentVolumes and their claims")
	} else if c.rolesErr != nil {
		found.add(Skipped, "", "whether the provider may write PersistentVolumes is not known: %v", c.rolesErr)
	}
	for _, class := range c.Classes {
		// Each NodePool's own problem is reported with its name.
		if problem := volumeset.NodePoolProblem(c.State); problem.Reason == volumeset.NoNodePool {
			found.add(Failure, problem.Fix, "StorageClass %s can serve no claim: %s", class.Name, problem.Message)
		}
		if ptr.Deref(class.AllowVolumeExpansion, false) {
			found.add(Warning, "Set its allowVolumeExpansion to false, so that Kubernetes refuses a resize at once.", "StorageClass %s allows expansion, and the rack cannot resize a disk", class.Name)
		}
	}
}

func judgeVolumePool(found *findings, pool *karpv1.NodePool, f *facts) {
	template := &pool.Spec.Template
	for i := range f.NodeClasses {
		if problem := volumeset.NodeClassProblem(&f.NodeClasses[i], 1); problem.Exists() && f.NodeClasses[i].Name == template.Spec.NodeClassRef.Name {
			found.add(Failure, problem.Fix, "NodePool %s opts in to volumes, but %s", pool.Name, problem.Message)
		}
	}
	required := scheduling.NewNodeSelectorRequirementsWithMinValues(template.Spec.Requirements...)
	required.Add(scheduling.NewLabelRequirements(template.Labels).Values()...)
	if !required.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeReserved) {
		found.add(Warning, "Allow "+karpv1.CapacityTypeReserved+" in its "+karpv1.CapacityTypeLabelKey+".",
			"NodePool %s opts in to volumes and rules out the capacity type reserved, so it cannot roll on a full rack", pool.Name)
	}
}

// diskProblem looks at the rack too, since a provider that is down or lacks its roles stores nothing.
func (c volumeCheck) diskProblem(volume *corev1.PersistentVolume, f *facts, projectRead bool) volumeset.Problem {
	if stored := volumeset.StoredProblem(volume); stored.Exists() || !projectRead {
		return stored
	}
	i := slices.IndexFunc(f.inventory.Disks, func(disk oxide.Disk) bool { return disk.ID == volumeset.DiskOf(volume) })
	if i < 0 {
		return volumeset.Problem{
			Reason: volumeset.DiskUnusable, Message: fmt.Sprintf("project %s has no disk with the ID %.64q", f.identity.Project.Name, volumeset.DiskOf(volume)),
			Fix: "Correct its annotation " + volumeset.AnnotationDisk + ". If the disk is gone, delete the claim, and start a new one from a snapshot.",
		}
	}
	disk := f.inventory.Disks[i]
	return volumeset.DiskProblem(c.State, volume, disk, f.identity.Project.ID)
}
