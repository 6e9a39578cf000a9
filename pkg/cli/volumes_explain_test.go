package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func volumePool() *karpv1.NodePool {
	pool := nodePool("default")
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: volumeset.Label, Operator: corev1.NodeSelectorOpExists}}
	return pool
}

func use(pod *corev1.Pod, claim string) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
}

// stateful is a cluster that has opted in, with a pending pod "db" whose claim "data" has no volume yet.
type stateful struct {
	*planning
	storage *storagev1.StorageClass
	db      *corev1.Pod
	data    *corev1.PersistentVolumeClaim
	disk    oxide.Disk
	volume  *corev1.PersistentVolume
}

func statefulIn(w *world) *stateful {
	s := &stateful{planning: w.planning(), storage: storageClass(), data: newClaim("data")}
	s.require(volumeset.Label, corev1.NodeSelectorOpExists)
	s.db = s.with(s.storage, s.data).pending("db", "1")
	use(s.db, "data")
	return s
}

func (s *stateful) provide() {
	s.disk = s.volumeDisk(clusterID, "data")
	claim, volume := bind("data", s.disk)
	*s.data, s.volume = *claim, volume
	s.with(volume)
}

// holder adds the node that has the claim's disk.
func (s *stateful) holder() *karpv1.NodeClaim {
	s.provide()
	claim, n := s.working("old", 2)
	claim.Labels[volumeset.Label], n.Labels[volumeset.Label] = "db", "db"
	volumeset.RecordAttachment(claim, volumeset.Attachment{Disks: []string{s.disk.ID}})
	return claim
}

// successor adds a NodeClaim that waits for the claim's disk.
func (s *stateful) successor() *karpv1.NodeClaim {
	claim, _ := s.booting("new", 4)
	claim.Labels[volumeset.Label], claim.Annotations[volumeset.AnnotationAwaitsDisks] = "db", "true"
	claim.Status.Conditions[0].LastTransitionTime.Time = s.Clock.Now().Add(-time.Hour)
	return claim
}

func (s *stateful) forbid() {
	s.with(s.event(s.data, "karpenter", "ProvisioningFailed",
		`The volume cannot be served: updating data: persistentvolumeclaims "data" is forbidden. Set volumes.enabled in the provider's chart.`, time.Minute))
}

func TestExplainKnowsVolumes(t *testing.T) {
	for name, test := range map[string]struct {
		subjects string
		cause    explain.Cause
		text     string
		given    func(*stateful)
	}{
		"shared":  {"pod/db pvc/data", "AccessModeUnsupported", "Ask for ReadWriteOnce", func(s *stateful) { s.data.Spec.AccessModes[0] = corev1.ReadWriteMany }},
		"no pool": {"pod/db pvc/data", "NoNodePoolForVolumes", "init --volumes", func(s *stateful) { s.pool.Spec.Template.Spec.Requirements = nil }},
		"sibling": {"pod/db pvc/data pvc/huge", "VolumeTooLarge", "claim shop/huge asks for more", func(s *stateful) {
			huge := newClaim("huge")
			huge.Spec.Resources.Requests = amounts("storage", "2Ti")
			s.with(huge)
			use(s.db, "huge")
		}},
		"no roles": {"pod/db pvc/data", "ProvisioningFailed", `gets no disk: updating data: persistentvolumeclaims "data" is forbidden. Set volumes.enabled`, (*stateful).forbid},
		"roles given since": {"pvc/data", explain.Served, "on no node now", func(s *stateful) {
			s.forbid()
			s.provide()
		}},
		"lost":        {"pvc/data", explain.NoPersistentVolume, "pv-data does not exist", func(s *stateful) { s.data.Spec.VolumeName = "pv-data" }},
		"no class":    {"pvc/data", explain.NoStorageClass, "volumes.enabled", func(s *stateful) { s.storage.Name = "other" }},
		"other class": {"pvc/data", explain.NotManaged, "of the provisioner example.com/nfs", func(s *stateful) { s.storage.Provisioner = "example.com/nfs" }},
		"no pod":      {"pvc/data", explain.AwaitsPod, "once a pod uses it", func(s *stateful) { s.db.Spec.Volumes = nil }},
		"being made":  {"pvc/data", explain.Provisioning, "being made", func(*stateful) {}},
		"no node yet": {"pod/db", explain.AwaitsLaunch, "can launch a node", (*stateful).provide},
		"served": {"pvc/data", explain.Served, "of 5 GiB, in volume set db, on node old", func(s *stateful) {
			s.db.Spec.NodeName = s.holder().Name
		}},
		"booted too soon": {"pod/db pvc/data", "VolumeAwaitsNewNode", "node old booted before", func(s *stateful) {
			old := s.holder()
			s.db.Spec.NodeName = old.Name
			clear(old.Annotations)
		}},
		"disks free": {"pod/db nodeclaim/new", explain.AwaitsDisks, "as soon as the rack has them free", func(s *stateful) {
			s.provide()
			s.successor()
		}},
		"booting after a long wait": {"pod/db", explain.NodeComing, "NodeClaim new", func(s *stateful) {
			s.provide()
			volumeset.RecordAttachment(s.successor(), volumeset.Attachment{Disks: []string{s.disk.ID}, Time: s.Clock.Now()})
		}},
		"old node chosen": {"pod/db nodeclaim/new", explain.AwaitsDisks, "node old has them, and is about to be drained", func(s *stateful) {
			s.set(s.holder(), karpv1.ConditionTypeDisruptionReason, "Drifted")
			s.successor()
		}},
		"the old node's view": {"node/old", explain.BeingReplaced, "its volumes are to move to NodeClaim new", func(s *stateful) {
			s.set(s.holder(), karpv1.ConditionTypeDisruptionReason, "Drifted")
			s.successor()
		}},
		"old node kept": {"nodeclaim/new", explain.AwaitsDisks, "about to be removed: node old has them, and pod db uses them there", func(s *stateful) {
			s.db.Spec.NodeName = s.holder().Name
			s.successor()
		}},
		"label named": {"pod/thief", "VolumeSetSelected", "Use one of their claims", func(s *stateful) {
			s.provide()
			s.pending("thief", "1").Spec.NodeSelector = map[string]string{volumeset.Label: "db"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := statefulIn(newWorld(t))
			test.given(s)
			w := s.store()
			for subject := range strings.FieldsSeq(test.subjects) {
				because[*stateful]{cause: test.cause, text: test.text}.check(w, subject)
			}
		})
	}
}

func TestAPodThatAwaitsADrainIsToldWhichNodeToLookAt(t *testing.T) {
	s := statefulIn(newWorld(t))
	old := s.holder()
	old.Finalizers = []string{karpv1.TerminationFinalizer}
	s.successor()
	w := s.store()
	w.must(w.kube.Delete(w.ctx, old))
	because[*stateful]{cause: explain.AwaitsDisks, text: "node old has them, and is being removed. If this lasts, run `kubectl oxide explain node/old`"}.check(w, "pod/db")
}

func TestAPodThatCannotBeServedTakesNoOthersRoomInTheDryRun(t *testing.T) {
	s := statefulIn(newWorld(t))
	s.provide()
	s.db.Spec.Volumes, s.db.Spec.NodeSelector, s.db.Spec.Containers = nil, map[string]string{volumeset.Label: "db"}, asks("cpu", "7")
	s.pool.Spec.Limits = karpv1.Limits(amounts("cpu", "8"))
	s.pending("web", "6")
	because[*stateful]{cause: explain.AwaitsLaunch}.check(s.store(), "pod/web")
}

func TestStatusListsVolumesAndCountsThemAsOurs(t *testing.T) {
	s := statefulIn(newWorld(t))
	old := s.holder()
	s.db.Spec.NodeName = old.Name
	s.attach(s.disk, strings.TrimPrefix(old.Status.ProviderID, "oxide://"))
	shared := newClaim("shared")
	shared.Spec.AccessModes[0] = corev1.ReadWriteMany
	_, released := bind("kept", s.blankDisk("adopted", ""))
	released.Spec.PersistentVolumeReclaimPolicy, released.Status.Phase = corev1.PersistentVolumeReclaimRetain, corev1.VolumeReleased
	w := s.with(shared, newClaim("unused"), released).store()
	orphan, snapshot := w.volumeDisk(clusterID, "orphan"), w.snapshotOf(clusterID, "data", s.disk)
	w.snapshotOf("another", "data", w.volumeDisk("another", "data"))

	w.run("status").want(exitOK, "Volumes CLAIM DISK SIZE POLICY SET NODE STATE shop/data our-cluster-data 5 GiB Delete db old Served",
		"shop/kept adopted 5 GiB Retain db - Released", "shop/orphan our-cluster-orphan 5 GiB - - - NoPersistentVolume",
		"shop/shared - 5 GiB - - - AccessModeUnsupported", "shop/unused - 5 GiB - - - AwaitsPod", "oxide snapshot delete --snapshot "+snapshot.ID,
		"Pending PersistentVolumeClaim shop/shared claim shop/shared asks for ReadWriteMany")
	got := decode[status.Status](w.run("status", "-o", "json"))
	if want := (status.Volume{Claim: "shop/orphan", Disk: orphan.Name, DiskID: orphan.ID, Size: 5 * oxide.GiB, State: "NoPersistentVolume"}); len(got.Volumes) != 5 || got.Volumes[2] != want {
		t.Errorf("the volumes are %+v", got.Volumes)
	}
	// Ours are a boot disk, three volumes' disks and a snapshot.
	if storage := got.Quota.Storage; storage.Ours != 30*oxide.GiB || storage.Others != 10*oxide.GiB || len(got.Snapshots) != 1 || len(got.Pending) != 1 {
		t.Errorf("got %+v, the snapshots %+v, and pending %+v", storage, got.Snapshots, got.Pending)
	}
	elsewhere := decode[status.Status](w.run("status", "-n", "sho", "-o", "json"))
	if diff := cmp.Diff(got.Quota, elsewhere.Quota); diff != "" || len(elsewhere.Volumes)+len(elsewhere.Snapshots)+len(elsewhere.Pending) > 0 {
		t.Errorf("another namespace shows %+v", elsewhere)
	}

	t.Setenv("OXIDE_HOST", "")
	t.Setenv("OXIDE_TOKEN", "")
	w.run("status", "-n", "shop").want(exitOK, "shop/data "+s.disk.ID+" 5 GiB Delete db old Served")
}

func TestAReleasedVolumeIsNotShownOnTheNodeThatHasAdoptedItsDisk(t *testing.T) {
	s := statefulIn(newWorld(t))
	s.holder()
	released := volumeset.NewVolume("earlier", "earlier", s.disk)
	released.Status.Phase = corev1.VolumeReleased
	s.with(released).store().run("status").want(exitOK, "5 GiB Retain earlier - Released", "5 GiB Delete db old Served")
}

func TestVolumesAreNotMentionedWhereTheyAreNotUsed(t *testing.T) {
	w := newWorld(t).planning().store()
	w.snapshotOf("another", "data", w.volumeDisk("another", "data"))
	for _, line := range []string{"status", "status -o json", "check", "teardown --dry-run"} {
		if out := strings.ToLower(w.run(strings.Fields(line)...).want(exitOK).stdout); strings.Contains(out, "volume") || strings.Contains(out, "snapshot") {
			t.Errorf("%s prints:\n%s", line, out)
		}
	}
}

func TestVolumesThatCannotBeReadAreNotShownAsAbsent(t *testing.T) {
	s := statefulIn(newWorld(t))
	s.provide()
	w := s.store()
	w.kube = interceptor.NewClient(w.kube, interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
		if _, volumes := list.(*corev1.PersistentVolumeList); volumes {
			return errors.New("no right to list them")
		}
		return c.List(ctx, list, opts...)
	}})
	w.run("status").want(exitOK, "PersistentVolumes unknown", "no right to list them", "our-cluster-data 5 GiB - - - Undetermined")
	w.run("explain", "pvc/data", "-n", "shop").want(exitOK, "Undetermined", "no right to list them")
	w.run("check").want(exitOK, "skip volumes")
	w.run("teardown", "--delete-volumes", "--yes").want(exitError, "no right to list them")
}

// grant installs a provider that may do as the verbs say with PersistentVolumes and their claims.
func (s *stateful) grant(verbs ...string) {
	s.install(s.newToken(enoughRoles, 0), provider(), ccm())
	s.with(
		&rbacv1.ClusterRole{ObjectMeta: named("", "ours"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"persistentvolumes", "persistentvolumeclaims"}, Verbs: verbs}}},
		&rbacv1.ClusterRole{ObjectMeta: named("", "unbound"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: named("", "ours"), RoleRef: rbacv1.RoleRef{Name: "ours"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "kube-system", Name: "default"}},
		})
}

func TestCheckJudgesVolumes(t *testing.T) {
	troubles := map[string]trouble{}
	for want, given := range map[string]func(*stateful){
		"ok volumes: no problem with 1 claim": func(s *stateful) {
			s.provide()
			s.grant("create", "patch", "delete")
		},
		"fail volumes: may not write PersistentVolumes | volumes.enabled":             func(s *stateful) { s.grant("get", "list") },
		"fail volumes: claim shop/data gets no disk | volumes.enabled":                (*stateful).forbid,
		"fail volumes: asks for ReadWriteMany | ReadWriteOnce":                        func(s *stateful) { s.data.Spec.AccessModes[0] = corev1.ReadWriteMany },
		"fail volumes: StorageClass oxide-disk can serve no claim | init --volumes":   func(s *stateful) { s.pool.Spec.Template.Spec.Requirements = nil },
		"fail volumes: NodePool default opts in to volumes, but | the family Kubeadm": func(s *stateful) { s.class.Spec.Bootstrap.Family = v1alpha1.FamilyTalos },
		"fail volumes: has no disk with the ID | from a snapshot": func(s *stateful) {
			s.provide()
			s.must(s.Client.DiskDelete(s.ctx, s.disk.ID))
		},
		"fail volumes: which is no node of its volume set | detach the disk": func(s *stateful) {
			s.provide()
			s.attach(s.disk, s.machine("another", "theirs").ID)
		},
		"fail volumes: PersistentVolume pv-data: stored | Mend it.": func(s *stateful) {
			s.provide()
			s.volume.Spec.ClaimRef = nil
			volumeset.StoreProblem(&s.volume.ObjectMeta, volumeset.Problem{Reason: volumeset.DiskUnusable, Message: "stored", Fix: "Mend it."})
		},
		"warn volumes: rules out the capacity type reserved | Allow reserved": func(s *stateful) {
			s.require(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand)
		},
		"warn volumes: allows expansion | allowVolumeExpansion": func(s *stateful) { s.storage.AllowVolumeExpansion = new(true) },
	} {
		troubles[want] = trouble{want: want, prepare: func(w *world) {
			s := statefulIn(w)
			given(s)
			s.store()
		}}
	}
	runTroubles(t, troubles)
}
