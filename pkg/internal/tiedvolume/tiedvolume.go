// Package tiedvolume finds the PersistentVolumes that only certain nodes can use, such as local ones.
// The provider keeps those nodes, and the plugin tells the volumes' pods that no new node can help them.
package tiedvolume

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// ByNode returns, by node name, the bound volumes that no other node could ever satisfy.
//
// No future node can satisfy a volume if each term of its affinity names nodes one by one. It is tied once only one
// of those is left, so that a roll takes all but the last replica of a volume that lists several.
func ByNode(volumes []corev1.PersistentVolume, nodes []corev1.Node, claims []karpv1.NodeClaim) map[string][]string {
	t := newTopology(nodes, claims)
	tied := map[string][]string{}
	for i := range volumes {
		volume := &volumes[i]
		if affinity := volume.Spec.NodeAffinity; volume.Status.Phase == corev1.VolumeBound && affinity != nil && affinity.Required != nil {
			for node := range t.lastNodes(affinity.Required.NodeSelectorTerms) {
				tied[node] = append(tied[node], volume.Name)
			}
		}
	}
	for _, names := range tied {
		slices.Sort(names)
	}
	return tied
}

// Tie is what keeps a volume from any new node.
type Tie struct {
	// Nodes are those that its affinity names and that still exist.
	Nodes []string
	// Key and Values are how it names them.
	Key    string
	Values []string
}

// Of returns a volume's tie, if no node of the NodePools could ever satisfy it.
func Of(volume *corev1.PersistentVolume, nodes []corev1.Node, claims []karpv1.NodeClaim, pools []karpv1.NodePool) (tie Tie, tied bool) {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return Tie{}, false
	}
	t := newTopology(nodes, claims)
	for i := range pools {
		template := &pools[i].Spec.Template
		t.launched = t.launched.Union(sets.KeySet(template.Labels))
		for _, requirement := range template.Spec.Requirements {
			t.launched.Insert(requirement.Key)
		}
	}
	for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
		next, closed := t.namedBy(term)
		if !closed {
			return Tie{}, false
		}
		tie = Tie{append(tie.Nodes, next.Nodes...), next.Key, append(tie.Values, next.Values...)}
	}
	return tie, tie.Key != ""
}

// topology knows which labels tell one node from all others.
type topology struct {
	nodes []corev1.Node
	// names includes those of claims whose Node is missing. Leaving are those that are being deleted.
	names, leaving sets.Set[string]
	// launched are the label keys that Karpenter would give to a new node too.
	launched sets.Set[string]
	// byLabel maps a key and a value to a node's name. It holds nil for a key whose value nodes can share.
	byLabel map[string]map[string]string
}

func newTopology(nodes []corev1.Node, claims []karpv1.NodeClaim) *topology {
	t := &topology{nodes: nodes, names: sets.New[string](), leaving: sets.New[string](), launched: sets.New[string](), byLabel: map[string]map[string]string{}}
	for i := range nodes {
		t.names.Insert(nodes[i].Name)
	}
	for i := range claims {
		claim := &claims[i]
		t.names.Insert(claim.Status.NodeName)
		if !claim.DeletionTimestamp.IsZero() {
			t.leaving.Insert(claim.Status.NodeName)
		}
		for key := range claim.Labels {
			t.launched.Insert(key)
		}
	}
	t.names.Delete("")
	return t
}

// lastNodes returns the nodes that a volume with this affinity cannot do without.
func (t *topology) lastNodes(terms []corev1.NodeSelectorTerm) sets.Set[string] {
	named := sets.New[string]()
	for _, term := range terms {
		tie, closed := t.namedBy(term)
		if !closed {
			return nil
		}
		named.Insert(tie.Nodes...)
	}
	switch staying := named.Difference(t.leaving); staying.Len() {
	case 0:
		return named
	case 1:
		return staying
	}
	return nil
}

// namedBy returns the nodes that a term names, and whether it admits no others.
func (t *topology) namedBy(term corev1.NodeSelectorTerm) (tie Tie, closed bool) {
	for _, requirement := range slices.Concat(term.MatchFields, term.MatchExpressions) {
		byValue := t.perNode(requirement.Key)
		if requirement.Operator != corev1.NodeSelectorOpIn || byValue == nil {
			continue
		}
		for _, value := range requirement.Values {
			if name, found := byValue[value]; found {
				tie.Nodes = append(tie.Nodes, name)
			} else if t.names.Has(value) {
				// A Node that is missing, or has just registered again, lacks its labels.
				tie.Nodes = append(tie.Nodes, value)
			}
		}
		tie.Key, tie.Values = requirement.Key, requirement.Values
		return tie, true
	}
	return Tie{}, false
}

func (t *topology) perNode(key string) map[string]string {
	byValue, known := t.byLabel[key]
	if !known {
		byValue = t.index(key)
		t.byLabel[key] = byValue
	}
	return byValue
}

// index judges a key by its values, because each storage driver has its own, such as topology.topolvm.io/node.
func (t *topology) index(key string) map[string]string {
	isName := key == corev1.LabelHostname || key == metav1.ObjectNameField
	isPlace := strings.HasSuffix(key, "zone") || strings.HasSuffix(key, "region") || strings.HasSuffix(key, "rack")
	if !isName && (isPlace || key == volumeset.Label || t.launched.Has(key) || karpv1.WellKnownLabels.Has(key)) {
		return nil
	}
	byValue := map[string]string{}
	for i := range t.nodes {
		value, labelled := t.nodes[i].Labels[key]
		if !labelled {
			continue
		}
		if _, shared := byValue[value]; shared && !isName {
			return nil
		}
		byValue[value] = t.nodes[i].Name
	}
	return byValue
}
