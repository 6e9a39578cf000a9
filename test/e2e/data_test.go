//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func classWithData() *v1alpha1.OxideNodeClass {
	nodeClass := newNodeClass("default")
	nodeClass.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "data", Size: resource.MustParse("10Gi"), Type: v1alpha1.DiskLocal, MountPath: "/var/lib/longhorn"}}
	return nodeClass
}

// startWithData runs a StatefulSet's pod on a node with a Local disk, in a NodePool that consolidates as it does by default.
func startWithData(t *testing.T, flags ...string) (*sim, *appsv1.StatefulSet, karpv1.NodeClaim) {
	s := startSim(t, cluster.Options{
		Rack:     rackWith(func(c *rack.Config) { c.NodeLease = 16 * time.Second }),
		Provider: cluster.Extra{Args: append(flags, "--replace-dead-after=5s")},
	})
	template := newDeployment("db", 1, "1", "1Gi")
	db := &appsv1.StatefulSet{
		ObjectMeta: template.ObjectMeta,
		Spec:       appsv1.StatefulSetSpec{Selector: template.Spec.Selector, Template: template.Spec.Template},
	}
	s.create(classWithData(), consolidating(newNodePool("default", "4-16")), db)
	s.awaitPods("db", 1)
	return s, db, s.awaitClaims(1)[0]
}

func (s *sim) isKept(claim *karpv1.NodeClaim) error {
	s.refresh(claim)
	return want("the claim is being deleted", claim.DeletionTimestamp != nil, false)
}

func (s *sim) hasDisk(id string) bool {
	return slices.ContainsFunc(s.Rack.State().Disks, func(disk rack.Disk) bool { return disk.ID == id })
}

func TestADataNodeOutlivesItsSledsRebootInAConsolidatingNodePool(t *testing.T) {
	t.Parallel()
	s, _, claim := startWithData(t, "--hold-returned-node-for=10s")
	instance := s.instanceOf(claim.Status.ProviderID)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}}

	s.must(s.Rack.LoseSled(instance.Sled))
	// Otherwise the pod's next node could be placed on the sled that is away, which is another test's subject.
	s.patch(newNodePool("default"), `{"spec":{"limits":{"cpu":"4"}}}`)
	s.awaitEvent("PodsReleased", instance.ID)
	s.eventually("the pod has left the node", func() error {
		return want("it is there", slices.ContainsFunc(s.pods("db"), func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name }), false)
	})
	s.Provider.Kill()
	s.must(s.Provider.Restart())
	s.consistently("the empty node is kept", 35*time.Second, func() error { return s.isKept(&claim) })

	s.must(s.Rack.RestoreSled(instance.Sled))
	s.awaitPods("db", 1)
	s.eventually("nothing of the hold is left", func() error {
		s.refresh(node)
		return errors.Join(s.isKept(&claim), want("taints", len(node.Spec.Taints), 0),
			want("vetoes", node.Annotations[karpv1.DoNotDisruptAnnotationKey]+node.Annotations[karpv1.DoNotRepairAnnotationKey], ""))
	})
	s.must(errors.Join(want("the pod's node", s.pods("db")[0].Spec.NodeName, node.Name), want("the disk exists", s.hasDisk(instance.Disks[1].ID), true)))
}

func TestAHolderThatTheFailoverStopsComesBackWithItsDisk(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{
		Rack:     rackWith(func(c *rack.Config) { c.NodeLease = 16 * time.Second }),
		Provider: cluster.Extra{Args: []string{"--replace-dead-after=0"}},
	})
	service := newLoadBalancer("web", 80)
	s.create(classWithData(), newNodePool("default", "4-16"), onePerNode(newDeployment("web", 3, "1", "1Gi")), service)
	s.awaitPods("web", 3)
	_, holder := s.awaitHolder(service)

	s.must(s.Rack.LoseSled(holder.Sled))
	s.eventually("the failover has stopped the holder", func() error { return want("its state", s.instanceOf(holder.ID).State, rack.Stopped) })
	s.must(s.Rack.RestoreSled(holder.Sled))
	s.awaitEvent("InstanceStarted", holder.ID)
	s.eventually("it runs", func() error { return want("its state", s.instanceOf(holder.ID).State, rack.Running) })
	s.awaitPods("web", 3)
	s.must(want("the disk exists", s.hasDisk(holder.Disks[1].ID), true))
}

func TestADataNodeThatNeverReturnsLeavesItsDisk(t *testing.T) {
	t.Parallel()
	s, _, claim := startWithData(t, "--replace-data-node-after=30s", "--gc-grace-period=1s")
	instance := s.instanceOf(claim.Status.ProviderID)
	s.must(s.Rack.PowerOff(instance.ID))
	s.awaitEvent("DisksKept", instance.Disks[1].Name)
	s.eventually("the instance and its boot disk are gone", func() error { return want("the boot disk exists", s.hasDisk(instance.Disks[0].ID), false) })
	s.awaitPods("db", 1)
	s.awaitClaims(1)
	s.consistently("the data disk stays", 20*time.Second, func() error { return want("it exists", s.hasDisk(instance.Disks[1].ID), true) })
	s.must(want("starts", s.Rack.Requests().Of("instance_start").Total(), 2))
}

func TestALocalVolumeHoldsItsNodeFromDriftUntilItIsGivenUp(t *testing.T) {
	t.Parallel()
	s, db, claim := startWithData(t)
	s.apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: db}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/longhorn}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}
`, claim.Status.NodeName))
	volumeClaim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: db.Namespace, Name: db.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, VolumeName: "db",
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}
	s.create(volumeClaim)
	s.awaitEvent("NodeHeld", "PersistentVolume db")

	s.patch(newNodeClass("default"), `{"spec":{"bootDisk":{"size":"50Gi"}}}`)
	s.awaitEvent("DriftedNodeHeld", "PersistentVolume db")
	s.consistently("the node is kept and no replacement is launched", 20*time.Second, func() error {
		return errors.Join(s.isKept(&claim), want("NodeClaims", len(s.claims()), 1))
	})

	disk := s.instanceOf(claim.Status.ProviderID).Disks[1].ID
	s.remove(volumeClaim)
	s.eventually("the node has been replaced, and its disk deleted", func() error { return want("the disk exists", s.hasDisk(disk), false) })
	s.awaitPods("db", 1)
}

func TestAPauseHoldsExpiryAndANodeThatIsRemovedByForceIsReplaced(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Provider: cluster.Extra{Args: []string{"--replace-dead-after=5s"}}})
	pause := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "oxide-pause"},
		Data:       map[string]string{"until": time.Now().Add(time.Hour).Format(time.RFC3339)},
	}
	pool := newNodePool("default", "4-16")
	pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("25s")
	s.create(pause, newNodeClass("default"), pool, newDeployment("web", 1, "1", "1Gi"))
	expired := s.awaitClaims(1)[0]
	s.awaitEvent("DeletionRefused", "expiry", "paused until")
	s.patch(pool, `{"spec":{"template":{"spec":{"expireAfter":"Never"}}}}`)
	s.must(s.isKept(&expired))

	s.remove(pause)
	s.eventually("the node has expired", func() error {
		return want("it is there", slices.ContainsFunc(s.claims(), func(claim karpv1.NodeClaim) bool { return claim.UID == expired.UID }), false)
	})
	s.awaitPods("web", 1)
	lost := s.awaitClaims(1)[0]
	node := s.nodes()[0]
	s.patch(&node, `{"metadata":{"finalizers":null}}`)
	s.remove(&node)
	s.awaitEvent("DeadNodeReplaced", "has had no Node")
	s.eventually("its instance is gone", func() error {
		return want("it is there", slices.ContainsFunc(s.Rack.State().Instances, func(i rack.Instance) bool { return i.Name == lost.Status.NodeName }), false)
	})
}
