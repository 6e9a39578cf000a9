// Package scaffold works out a first OxideNodeClass and NodePool for a project and a cluster.
//
// A new node should be like those that the cluster has, so the distribution, image and subnet are taken from them where
// possible. Each choice comes with its reason. What cannot be told is not guessed: the error names the flag to pass.
package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Choices are what the user has decided. The rest is worked out.
type Choices struct {
	Name   string
	Family v1alpha1.BootstrapFamily
	// Image is a name, a glob or an ID, and Subnet is "vpc/name" or "name".
	Image, Subnet string
	// Volumes opts the NodePool in to them.
	Volumes bool
}

// Facts are the project and the cluster.
type Facts struct {
	cluster.Cluster
	project.Snapshot
	// ProviderNamespace is where the provider looks for Secrets.
	ProviderNamespace string
}

// Manifests are the two objects, and notes on how they were chosen.
type Manifests struct {
	NodeClass v1alpha1.OxideNodeClass
	NodePool  karpv1.NodePool
	Notes     []string
	// Warnings are what the user has yet to do or know before applying them.
	Warnings []string
}

const (
	leastBootDiskGiB = 40
	// roomOnBootDiskGiB is for container images and logs, beyond what the image holds.
	roomOnBootDiskGiB = 20
	mostBootDiskGiB   = 1023
)

// Build returns the manifests, or names every choice that it cannot make alone.
func Build(facts Facts, choices Choices) (Manifests, error) {
	family, whyFamily, familyErr := facts.chooseFamily(choices.Family)
	image, whyImage, imageErr := facts.chooseImage(choices.Image, family)
	subnet, whySubnet, subnetErr := facts.chooseSubnet(choices.Subnet)
	if err := errors.Join(familyErr, imageErr, subnetErr); err != nil {
		return Manifests{}, err
	}
	diskGiB := min(max(leastBootDiskGiB, (image.Size+oxide.GiB-1)/oxide.GiB+roomOnBootDiskGiB), mostBootDiskGiB)
	m := Manifests{
		NodeClass: v1alpha1.OxideNodeClass{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.Kind},
			ObjectMeta: metav1.ObjectMeta{Name: choices.Name},
			Spec: v1alpha1.OxideNodeClassSpec{
				ImageSelectorTerms:  []v1alpha1.ImageSelectorTerm{{ID: image.ID}},
				SubnetSelectorTerms: []v1alpha1.SubnetSelectorTerm{{VPC: subnet.VPC, Name: subnet.Name}},
				BootDisk:            v1alpha1.BootDisk{Size: resource.MustParse(fmt.Sprintf("%dGi", diskGiB))},
				Bootstrap:           v1alpha1.Bootstrap{Family: family},
				Network:             v1alpha1.Network{IPFamilies: facts.ipFamilies()},
			},
		},
		NodePool: nodePool(choices.Name, facts.Utilization.Capacity),
		Notes: []string{
			fmt.Sprintf("Family %s: %s.", family, whyFamily),
			fmt.Sprintf("Image %s: %s. It is pinned by ID, so that a new upload replaces no node.", image.Name, whyImage),
			fmt.Sprintf("Subnet %s: %s.", subnet.Path(), whySubnet),
			"The limits are the silo's whole quota. Lower them to leave room for others.",
		},
	}
	if choices.Volumes {
		if err := m.optIn(); err != nil {
			return Manifests{}, err
		}
	}
	if cni, taints := facts.StartupTaints(); len(taints) > 0 {
		m.NodePool.Spec.Template.Spec.StartupTaints = taints
		m.Notes = append(m.Notes, "The startup taint is "+cni+"'s, which lifts it once its agent runs.")
	}
	if confined := nodepoolcheck.IPv6Confined(&m.NodeClass); confined != nil {
		m.Warnings = append(m.Warnings, "The NodeClass has IPv6, as the cluster does, but "+confined.String())
	}
	if family == v1alpha1.FamilyTalos {
		ref := &v1alpha1.SecretKeyRef{Name: "talos-worker", Key: "worker.yaml"}
		m.NodeClass.Spec.Bootstrap.TalosConfigSecretRef = ref
		m.NodePool.Spec.Template.Annotations = map[string]string{cluster.OmniAuditSkip: "true"}
		m.Notes = append(m.Notes, "The annotation keeps Omni from deleting these nodes, if the cluster has features.enableNodeAuditSkip. Without Omni it does nothing.")
		m.Warnings = append(m.Warnings, fmt.Sprintf(
			"Talos needs your worker machine config in the provider's namespace: kubectl -n %s create secret generic %s --from-file=%s", facts.ProviderNamespace, ref.Name, ref.Key))
	}
	if facts.HasNodeClass(choices.Name) || slices.ContainsFunc(facts.NodePools, func(p karpv1.NodePool) bool { return p.Name == choices.Name }) {
		m.Warnings = append(m.Warnings, fmt.Sprintf("The cluster already has an OxideNodeClass or a NodePool called %s. Applying this may replace its nodes; --name gives a new pair.", choices.Name))
	}
	return m, nil
}

func nodePool(name string, quota oxide.Resources) karpv1.NodePool {
	return karpv1.NodePool{
		TypeMeta:   metav1.TypeMeta{APIVersion: "karpenter.sh/v1", Kind: "NodePool"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: karpv1.NodePoolSpec{
			Template: karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{
				NodeClassRef: &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: name},
				Requirements: []karpv1.NodeSelectorRequirementWithMinValues{{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"linux"}}},
				ExpireAfter:  karpv1.MustParseNillableDuration("720h"),
			}},
			Disruption: karpv1.Disruption{
				ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized,
				ConsolidateAfter:    karpv1.MustParseNillableDuration("1m"),
			},
			Limits: karpv1.Limits{
				corev1.ResourceCPU:    *resource.NewQuantity(quota.CPUs, resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(quota.Memory, resource.BinarySI),
			},
		},
	}
}

func (f Facts) chooseFamily(chosen v1alpha1.BootstrapFamily) (v1alpha1.BootstrapFamily, string, error) {
	if chosen != "" {
		return chosen, "from --family", nil
	}
	family, evidence := f.Family()
	if family == "" {
		return "", "", errors.New("cannot tell the cluster's distribution: pass --family Kubeadm, RKE2, K3s or Talos")
	}
	return family, evidence, nil
}

func (f Facts) chooseSubnet(chosen string) (project.Subnet, string, error) {
	candidates, why := f.Network.Subnets, "the project's only one"
	var paths []string
	for _, subnet := range candidates {
		paths = append(paths, subnet.Path())
	}
	if chosen != "" {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(s project.Subnet) bool { return s.Path() != chosen && s.Name != chosen })
		why = "from --subnet"
	}
	for _, n := range f.workersFirst() {
		if _, subnet, found := f.Network.Primary(n.Instance.ID); found && chosen == "" {
			return subnet, "Node " + n.Node.Name + " is in it", nil
		}
	}
	switch {
	case len(candidates) == 1:
		return candidates[0], why, nil
	case len(paths) == 0:
		return project.Subnet{}, "", errors.New("the project has no subnet: create a VPC first")
	case len(candidates) == 0:
		return project.Subnet{}, "", fmt.Errorf("the project has no subnet %q: it has %s", chosen, output.Some(paths))
	}
	return project.Subnet{}, "", fmt.Errorf("cannot tell which subnet the nodes belong in: pass --subnet with one of %s", output.Some(paths))
}

// workersFirst orders the cluster's nodes by how good a model they are for a new one.
func (f Facts) workersFirst() []cluster.NodeInstance {
	rank := func(m cluster.NodeInstance) int {
		if _, controlPlane := m.Node.Labels["node-role.kubernetes.io/control-plane"]; controlPlane {
			return 1
		}
		return 0
	}
	nodes := f.NodeInstances(f.Inventory)
	slices.SortStableFunc(nodes, func(a, b cluster.NodeInstance) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), b.Instance.Created.Compare(a.Instance.Created))
	})
	return nodes
}

// ipFamilies follows the pod ranges of the existing Nodes. It is nil for the default, IPv4 alone.
func (f Facts) ipFamilies() []corev1.IPFamily {
	for _, node := range f.Nodes {
		var families []corev1.IPFamily
		for _, text := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is6() {
				families = append(families, corev1.IPv6Protocol)
			} else {
				families = append(families, corev1.IPv4Protocol)
			}
		}
		if slices.Contains(families, corev1.IPv6Protocol) {
			return families
		}
	}
	return nil
}
