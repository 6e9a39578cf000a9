package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

// withImages gives the rack images, oldest first.
func withImages(names ...string) func(*rack.Config) {
	return func(c *rack.Config) {
		c.Images = nil
		for _, name := range names {
			c.Images = append(c.Images, rack.Image{Name: name})
		}
	}
}

func (w *world) imageID(name string) string {
	for _, image := range w.Rack.State().Images {
		if image.Name == name {
			return image.ID
		}
	}
	w.t.Fatalf("no image is called %s", name)
	return ""
}

func TestInitPrintsAPairThatBelongsTogether(t *testing.T) {
	w := newWorld(t, func(c *rack.Config) { c.Images[0].Size = 30*rack.GiB + rack.MiB })
	documents := strings.Split(w.run("init", "--name", "batch").want(exitOK).stdout, "\n---\n")
	var (
		class v1alpha1.OxideNodeClass
		pool  karpv1.NodePool
	)
	w.must(yaml.UnmarshalStrict([]byte(documents[0]), &class))
	w.must(yaml.UnmarshalStrict([]byte(documents[1]), &pool))
	if spec := class.Spec; spec.ImageSelectorTerms[0].ID != w.imageID("ubuntu-k8s") || spec.BootDisk.Size.String() != "51Gi" || spec.Bootstrap.Family != v1alpha1.FamilyKubeadm {
		t.Errorf("the NodeClass is:\n%s", documents[0])
	}
	if pool.Spec.Template.Spec.NodeClassRef.Name != class.Name || class.Name != "batch" || pool.Spec.Disruption.ConsolidateAfter.Minutes() != 1 {
		t.Errorf("the NodePool is:\n%s", documents[1])
	}
	list := decode[struct {
		Kind  string
		Items []json.RawMessage
	}](w.run("init", "-o", "json"))
	if list.Kind != "List" || len(list.Items) != 2 {
		t.Errorf("got a %s of %d", list.Kind, len(list.Items))
	}
}

func TestInitFollowsTheCluster(t *testing.T) {
	images := withImages("k8s-1-34-old", "k8s-1-34", "k8s-1-35", "k8s-rke2", "k3s", "talos", "windows")
	twoSubnets := func(c *rack.Config) { c.Subnets = append(c.Subnets, rack.Subnet{VPC: "prod", Name: "nodes"}) }
	for _, test := range []struct {
		name    string
		prepare func(*world)
		args    string
		code    int
		want    []string
	}{
		{"the newest image of the nodes' version, in the nodes' subnet", func(w *world) { w.add(w.fixedNode(rack.InstanceSpec{Name: "cp", Subnet: "prod/nodes"})) },
			"", exitOK, []string{"Image k8s-1-34:", "name: nodes vpc: prod"}},
		{"the image that a node boots from", func(w *world) {
			spec := oxidetest.Spec(markOf("x", ownership.NodeClaim, "worker"))
			spec.BootDisk = oxide.DiskCreate{Name: "boot", Size: 10 * oxide.GiB, ImageID: w.imageID("k8s-1-34-old")}
			w.add(node("worker", ownership.ProviderID(w.Launch(w.t, spec).ID)))
		}, "", exitOK, []string{"Image k8s-1-34-old: Node worker boots from it"}},
		{"RKE2", func(w *world) { w.server("rke2", `["server"]`) }, "", exitOK, []string{"family: RKE2", "Image k8s-rke2:"}},
		{"K3s", func(w *world) { w.server("k3s", `["server"]`) }, "", exitOK, []string{"family: K3s", "Image k3s:"}},
		{"Talos, with two IP families", func(w *world) {
			n := w.fixedNode(rack.InstanceSpec{Name: "cp"})
			n.Status.NodeInfo.OSImage, n.Spec.PodCIDRs = "Talos (v1.12.3)", []string{"10.244.0.0/24", "fd00::/64"}
			w.add(n)
		}, "", exitOK, []string{"family: Talos talosConfigSecretRef:", "warning: Talos needs your worker machine config", "ipFamilies: - IPv4 - IPv6", "no source NAT for IPv6",
			`template: metadata: annotations: omni.sidero.dev/node-audit-skip: "true"`}},
		{"Cilium's own taint key", func(w *world) {
			w.add(daemonSet("cilium"), configMap("kube-system", "cilium-config", map[string]string{"agent-not-ready-taint-key": "example.com/cilium"}))
		}, "--subnet nodes", exitOK, []string{"startupTaints: - effect: NoExecute key: example.com/cilium"}},
		{"flags beat what is found", func(*world) {}, "--family k3s --image win* --subnet prod/nodes", exitOK, []string{"family: K3s", "Image windows:", "vpc: prod"}},
		{"a name that is taken", func(w *world) { w.add(nodePool("default")) }, "--subnet nodes", exitOK, []string{"warning: The cluster already has"}},
		{"every open choice is named at once", func(w *world) {
			w.must(client.IgnoreNotFound(w.kube.Delete(w.ctx, configMap("kube-system", "kubeadm-config", nil))))
		}, "--image debian", exitError, []string{"pass --family", `no image matches "debian"`, "pass --subnet with one of default/default, prod/nodes"}},
		{"an unknown subnet", func(*world) {}, "--subnet dmz", exitError, []string{`has no subnet "dmz"`}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, images, twoSubnets)
			test.prepare(w)
			w.run(strings.Fields("init "+test.args)...).want(test.code, test.want...)
		})
	}
}

func TestInitDoesNotGuessAtAnImageThatSaysNothingOfKubernetes(t *testing.T) {
	newWorld(t, withImages("ubuntu-24-04")).run("init").want(exitError, "pass --image with one of ubuntu-24-04")
}
