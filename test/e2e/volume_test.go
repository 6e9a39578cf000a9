//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	volumeSetLabel = "k8s.oxide/volume-set"
	databaseBudget = `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: db}}}}`
)

// startWithVolumes has the StorageClass disk, and a NodePool that opts in and consolidates.
func startWithVolumes(t *testing.T, options cluster.Options) *sim {
	s := startSim(t, options)
	pool := consolidating(newNodePool("default"))
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: volumeSetLabel, Operator: corev1.NodeSelectorOpExists}}
	s.create(newNodeClass("default"), pool, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: "k8s.oxide/disk"})
	return s
}

func newVolumeClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("disk"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1500Mi")}},
		},
	}
}

func newDatabase(replicas int32, cpu string, claims ...string) *appsv1.StatefulSet {
	template := newDeployment("db", replicas, cpu, "1Gi")
	db := &appsv1.StatefulSet{
		ObjectMeta: template.ObjectMeta,
		Spec:       appsv1.StatefulSetSpec{Replicas: &replicas, Selector: template.Spec.Selector, Template: template.Spec.Template},
	}
	for _, name := range claims {
		container := &db.Spec.Template.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
		db.Spec.VolumeClaimTemplates = append(db.Spec.VolumeClaimTemplates, *newVolumeClaim(name))
	}
	return db
}

// mounting gives a Deployment's pods these claims, in place of any that they had.
func mounting(deployment *appsv1.Deployment, claims ...string) *appsv1.Deployment {
	spec := &deployment.Spec.Template.Spec
	deployment.Spec.Strategy, spec.Volumes, spec.Containers[0].VolumeMounts = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}, nil, nil
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	return deployment
}

// disksInUse lists, for each ready pod of an app, the IDs of the disks beside the boot disk that its instance has.
func (s *sim) disksInUse(app string) string {
	var lines []string
	for _, pod := range s.pods(app) {
		if instance, found := s.Rack.Instance(pod.Spec.NodeName); found && podIsReady(pod) && pod.DeletionTimestamp == nil {
			var ids []string
			for _, disk := range instance.Disks[1:] {
				ids = append(ids, disk.ID)
			}
			lines = append(lines, strings.Join(slices.Sorted(slices.Values(ids)), " "))
		}
	}
	return strings.Join(lines, "\n")
}

// awaitMove does something after which each pod of db must be on a new node, with the disks that it had.
func (s *sim) awaitMove(what string, leastReady int, do func()) {
	s.t.Helper()
	disks, old := s.disksInUse("db"), s.pods("db")
	do()
	s.eventually("the pods have moved for "+what, func() error {
		pods := s.pods("db")
		if ready := len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !podIsReady(pod) })); ready < leastReady {
			s.t.Fatalf("only %d pods are ready", ready)
		}
		for _, pod := range pods {
			if slices.ContainsFunc(old, func(before corev1.Pod) bool { return before.Spec.NodeName == pod.Spec.NodeName }) {
				return fmt.Errorf("%s is still on %s", pod.Name, pod.Spec.NodeName)
			}
		}
		return want("their disks", s.disksInUse("db"), disks)
	})
}

func (s *sim) changeImage() {
	image, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-next"})
	s.must(err)
	s.patch(newNodeClass("default"), `{"spec":{"imageSelectorTerms":[{"id":%q}]}}`, image.ID)
}

func (s *sim) volumes() []corev1.PersistentVolume {
	var list corev1.PersistentVolumeList
	s.must(s.Client.List(s.ctx, &list))
	return list.Items
}

func TestAStatefulSetsDisksFollowItThroughARollAndGoWithItsClaims(t *testing.T) {
	t.Parallel()
	s := startWithVolumes(t, cluster.Options{Provider: cluster.Extra{Args: []string{"--gc-grace-period=1s"}}})
	db := newDatabase(3, "1", "data", "wal")
	s.create(db)
	s.apply(databaseBudget)
	s.awaitPods("db", 3)
	s.awaitClaims(3)
	s.must(errors.Join(want("disks in use", len(strings.Fields(s.disksInUse("db"))), 6), want("a volume's size", s.volumes()[0].Spec.Capacity.Storage().String(), "2Gi")))

	s.awaitMove("a roll", 2, func() {
		s.changeImage()
		s.awaitEvent("VolumesMoving")
		s.Provider.Kill()
		s.must(s.Provider.Restart())
	})
	s.awaitMove("scaling to zero and back", 0, func() {
		s.patch(db, `{"spec":{"replicas":0}}`)
		s.awaitClaims(0)
		s.patch(db, `{"spec":{"replicas":3}}`)
	})

	s.remove(db)
	s.must(s.Client.DeleteAllOf(s.ctx, &corev1.PersistentVolumeClaim{}, client.InNamespace(db.Namespace)))
	s.eventually("the volumes are gone", func() error { return want("volumes", len(s.volumes()), 0) })
	s.must(want("disks made", s.Rack.Requests().Of("disk_create").Total(), 6))
	s.remove(newNodePool("default"))
	s.awaitEmptyRack()
}

func TestAVolumeMovesOnAFullRackAndFromADeadInstance(t *testing.T) {
	t.Parallel()
	s := startWithVolumes(t, cluster.Options{
		Rack:     rackWith(func(c *rack.Config) { c.Quota.CPUs = 4 }),
		Provider: cluster.Extra{Args: []string{"--replace-dead-after=5s"}},
	})
	s.create(newDatabase(1, "3", "data"))
	s.awaitPods("db", 1)
	s.must(want("free vCPUs", s.Rack.State().Quota.CPUs-s.Rack.State().Used.CPUs, 0))

	s.awaitMove("a roll", 0, s.changeImage)
	s.awaitMove("a dead instance", 0, func() { s.must(s.Rack.PowerOff(s.pods("db")[0].Spec.NodeName)) })
}

func TestVolumesWhoseNodesAllGoAtOnceMoveInTurnOnAFullRack(t *testing.T) {
	t.Parallel()
	s := startWithVolumes(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Quota.CPUs = 8 })})
	s.create(newDatabase(2, "3", "data"))
	s.apply(databaseBudget)
	s.awaitPods("db", 2)
	s.awaitMove("the deletion of every node", 1, func() { s.must(s.Client.DeleteAllOf(s.ctx, &karpv1.NodeClaim{})) })
}

func TestAVolumeMovesOnceForConsolidationAndAgainAtExpiry(t *testing.T) {
	t.Parallel()
	s := startWithVolumes(t, cluster.Options{})
	pool, neighbour := newNodePool("default"), newDeployment("neighbour", 1, "5", "1Gi")
	s.patch(pool, `{"spec":{"limits":{"cpu":"0"},"template":{"spec":{"expireAfter":"100s"}}}}`)
	s.create(newDatabase(1, "500m", "data"), neighbour)
	s.awaitEvent("ProvisioningSucceeded")
	s.eventually("the claim is bound", func() error { return want("its phase", s.volumes()[0].Status.Phase, corev1.VolumeBound) })
	s.patch(pool, `{"spec":{"limits":null}}`)
	s.awaitPods("db", 1)
	s.awaitPods("neighbour", 1)
	large := s.instanceOf(s.awaitClaims(1)[0].Status.ProviderID)

	s.awaitMove("consolidation", 0, func() { s.remove(neighbour) })
	small := s.awaitClaims(1)[0]
	s.must(want("the new node is smaller", s.instanceOf(small.Status.ProviderID).CPUs < large.CPUs, true))
	s.awaitMove("expiry", 0, func() {})
	s.must(want("it lasted until its expiry", time.Since(small.CreationTimestamp.Time) > 100*time.Second, true))
}

func TestOnlyAPodWithTheClaimMovesADisk(t *testing.T) {
	t.Parallel()
	s := startWithVolumes(t, cluster.Options{})
	s.patch(newNodePool("default"), `{"spec":{"disruption":{"consolidateAfter":"Never"}}}`)
	db := mounting(newDeployment("db", 1, "500m", "1Gi"), "data")
	s.create(newVolumeClaim("data"), db)
	s.awaitPods("db", 1)
	first := s.awaitClaims(1)[0]

	// None of these fits the node, and the last must not suffer for the others.
	intruder, shared := newDeployment("intruder", 1, "8", "1Gi"), newVolumeClaim("shared")
	intruder.Spec.Template.Spec.NodeSelector = map[string]string{volumeSetLabel: first.Labels[volumeSetLabel]}
	shared.Spec.AccessModes[0] = corev1.ReadWriteMany
	second, bystander := mounting(newDeployment("second", 1, "8", "1Gi"), "data"), newDeployment("bystander", 1, "4", "1Gi")
	s.create(intruder, second, shared, bystander)
	s.awaitEvent("VolumeSetSelected")
	s.awaitEvent("VolumeInUse", first.Status.NodeName)
	s.awaitEvent("AccessModeUnsupported", "ReadWriteMany")
	s.awaitPods("bystander", 1)
	s.awaitClaims(2)
	s.must(errors.Join(s.isKept(&first), want("instances made", s.Rack.Requests().Of("instance_create").Total(), 2),
		want("disks of the ordinary node", s.disksInUse("bystander"), "")))
	s.remove(second, bystander)

	// A claim that comes later joins the set, and takes a new node. The pod is told so only if it has to wait.
	s.patch(newNodePool("default"), `{"spec":{"disruption":{"budgets":[{"nodes":"0"}]}}}`)
	s.refresh(db)
	s.create(newVolumeClaim("wal"))
	s.must(s.Client.Update(s.ctx, mounting(db, "data", "wal")))
	s.awaitEvent("VolumeAwaitsNewNode", "default/wal")
	s.patch(newNodePool("default"), `{"spec":{"disruption":{"budgets":[{"nodes":"100%%"}]}}}`)
	s.remove(intruder)
	s.eventually("the pod has both disks", func() error { return want("its disks", len(strings.Fields(s.disksInUse("db"))), 2) })
}
