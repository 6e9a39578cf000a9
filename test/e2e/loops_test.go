//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	s.create(nodeClass, newNodePool("default", "2-4"), scratch, newDeployment("intolerant", 1, "1500m", "1Gi"))

	// The storage is learned from one node. Nothing learns the taint, so it takes two.
	s.awaitEvent("ResourcesLearned", "more ephemeral-storage reserved")
	s.awaitEvent("LaunchesHalted", "odd:NoSchedule")
	s.eventually("the halt is recorded", func() error {
		return s.Client.Get(s.ctx, client.ObjectKey{Namespace: "kube-system", Name: "oxide-launch-halts"}, &corev1.ConfigMap{})
	})
	s.must(s.Provider.Restart())
	s.consistently("no more launches", 15*time.Second, func() error {
		return want("launches", s.Rack.Requests().Of("instance_create").Total(), 3)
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
