package volumeset

import (
	"fmt"
	"slices"
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// pool is a NodePool that opts in.
type pool struct {
	*karpv1.NodePool
	// nodeClass is nil if it is missing.
	nodeClass *v1alpha1.OxideNodeClass
}

// poolsOf leaves out static NodePools, for which Karpenter plans no pod.
func poolsOf(nodePools []karpv1.NodePool, nodeClasses []v1alpha1.OxideNodeClass) (pools []pool) {
	for i := range nodePools {
		p := pool{NodePool: &nodePools[i]}
		ref := p.Spec.Template.Spec.NodeClassRef
		if !OptsIn(p.NodePool) || p.Spec.Replicas != nil || !p.DeletionTimestamp.IsZero() || ref == nil {
			continue
		}
		if at := slices.IndexFunc(nodeClasses, func(c v1alpha1.OxideNodeClass) bool { return c.Name == ref.Name }); at >= 0 {
			p.nodeClass = &nodeClasses[at]
		}
		pools = append(pools, p)
	}
	slices.SortFunc(pools, byAge)
	return pools
}

// NodePoolProblem says why no NodePool could give a node to even one volume.
func NodePoolProblem(s *State) Problem { return poolProblem(s.pools, 1) }

// poolProblem says why none of the NodePools could give a node to a set of so many volumes.
// A NodeClass that is missing is Karpenter's to report.
func poolProblem(pools []pool, volumes int) Problem {
	problem := Problem{NoNodePool, "no NodePool opts in to volumes",
		"Add one with the requirement " + Label + " Exists; kubectl oxide init --volumes prints it."}
	for _, p := range pools {
		if problem = (Problem{}); p.nodeClass != nil {
			problem = NodeClassProblem(p.nodeClass, volumes)
		}
		if !problem.Exists() {
			break
		}
	}
	return problem
}

// NodeClassProblem says why a NodeClass's nodes cannot have so many volumes.
func NodeClassProblem(nodeClass *v1alpha1.OxideNodeClass, volumes int) Problem {
	bootstrap, room := nodeClass.Spec.Bootstrap, maxDisks-1-len(nodeClass.Spec.DataDisks)
	switch {
	case bootstrap.Family == v1alpha1.FamilyTalos:
		return Problem{FamilyUnsupported, "OxideNodeClass " + nodeClass.Name + " is of the family Talos, which has no shell with which to name a disk's device",
			"Opt in a NodePool of the family Kubeadm, K3s, RKE2 or Custom instead."}
	case bootstrap.Family == v1alpha1.FamilyCustom && !strings.Contains(bootstrap.Template, ".NameDisks"):
		return Problem{FamilyUnsupported, "the template of OxideNodeClass " + nodeClass.Name + " does not name the disks' devices",
			"Have it run {{ .NameDisks }} in a shell at every boot."}
	case volumes > room:
		return Problem{TooMany, fmt.Sprintf("%d volumes must be on one node, and those of OxideNodeClass %s have room for %d: an instance has at most %d disks, its own included",
			volumes, nodeClass.Name, room, maxDisks), "Use fewer and larger claims, or fewer data disks."}
	}
	return Problem{}
}
