//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestOddImageLaunchesNoLoop(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) {
		c.Images[0].KubeletArgs = "--system-reserved=ephemeral-storage=4Gi --register-with-taints=odd:NoSchedule"
	})})
	nodeClass, scratch := newNodeClass("default"), newDeployment("scratch", 1, "1500m", "1Gi")
	nodeClass.Spec.BootDisk.Size = resource.MustParse("40Gi")
	scratch.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "odd", Operator: corev1.TolerationOpExists}}
	scratch.Spec.Template.Spec.Containers[0].Resources.Requests[corev1.ResourceEphemeralStorage] = resource.MustParse("30Gi")
	s.create(nodeClass, newNodePool("default", "2-4"), scratch)
	s.awaitEvent("ResourcesLearned", "more ephemeral-storage reserved")

	// Nothing learns the taint. This pod comes second, because two that boot nodes side by side can be planned on each other's.
	s.create(newDeployment("intolerant", 1, "1500m", "1Gi"))
	s.awaitEvent("LaunchesHalted", "odd:NoSchedule")
	s.eventually("the halt is recorded", func() error {
		record := &corev1.ConfigMap{}
		err := s.Client.Get(s.ctx, client.ObjectKey{Namespace: "kube-system", Name: "oxide-launch-halts"}, record)
		return errors.Join(err, want("it names the taint", strings.Contains(fmt.Sprint(record.Data), "odd:NoSchedule"), true))
	})
	// The first pod gets a second node only if Karpenter plans again before the lesson has reached it.
	launches := s.Rack.Requests().Of("instance_create").Total()
	s.must(want(fmt.Sprint(launches, " launches are two for each pod at most"), launches <= 4, true))
	s.must(s.Provider.Restart())
	s.consistently("no more launches", 15*time.Second, func() error {
		return want("launches", s.Rack.Requests().Of("instance_create").Total(), launches)
	})
}

func TestBufferOnAnOddImageIsHalted(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{
		Rack:     rackWith(func(c *rack.Config) { c.Images[0].KubeletArgs = "--register-with-taints=odd:NoSchedule" }),
		Provider: cluster.Extra{Args: []string{"--feature-gates=CapacityBuffer=true"}},
	})
	s.applyExamples("nodeclass", "buffer")
	s.must(want("what is halted", s.awaitEvent("LaunchesHalted", "odd:NoSchedule").InvolvedObject.Kind, "CapacityBuffer"))
	s.eventually("the buffer is empty", func() error {
		buffer := &buffers.CapacityBuffer{}
		err := s.Client.Get(s.ctx, client.ObjectKey{Namespace: "default", Name: "web"}, buffer)
		return errors.Join(err, want("replicas", ptr.Deref(buffer.Status.Replicas, 1), 0))
	})
}

func TestReplicasThatMustBeApartGetASledEach(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Roles.FleetViewer = true })})
	db, zonal := newDeployment("db", 2, "100m", "100Mi"), newDeployment("zonal", 2, "100m", "100Mi")
	for deployment, key := range map[*appsv1.Deployment]string{db: v1alpha1.LabelSled, zonal: corev1.LabelTopologyZone} {
		deployment.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: deployment.Spec.Selector}},
		}}
	}
	s.create(newNodeClass("default"), newNodePool("default", "2-4"), db)
	s.awaitPods("db", 2)
	s.scale(db, 3)
	s.create(zonal)
	s.awaitPods("db", 3)

	sleds := sets.New[string]()
	for _, pod := range s.pods("db") {
		node := &corev1.Node{}
		node.Name = pod.Spec.NodeName
		s.refresh(node)
		sled := s.Rack.State().Sleds[s.instanceOf(node.Spec.ProviderID).Sled].ID
		s.must(want(fmt.Sprint("the sled of ", node.Name), node.Labels[v1alpha1.LabelSled], sled))
		sleds.Insert(sled)
	}
	s.must(errors.Join(want("sleds", len(sleds), 3), want("launches", s.Rack.Requests().Of("instance_create").Total(), 3)))
	s.awaitEvent("OneZone", "keeps it from getting a node", v1alpha1.LabelSled)
}
