package tiedvolume

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestAVolumeIsTiedOnlyIfNoOtherNodeCouldSatisfyIt(t *testing.T) {
	nodes := []corev1.Node{
		{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{
			corev1.LabelHostname: "host-a", "csi/node": "id-a", "csi/zone": "z", corev1.LabelTopologyZone: "z", "volume-set": "db", "tier": "fast",
		}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "b", Labels: map[string]string{corev1.LabelHostname: "b", "csi/node": "id-b", "tier": "fast"}}},
	}
	claims := []karpv1.NodeClaim{
		{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"volume-set": "db"}}, Status: karpv1.NodeClaimStatus{NodeName: "a"}},
		{Status: karpv1.NodeClaimStatus{NodeName: "missing"}},
		{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}, Status: karpv1.NodeClaimStatus{NodeName: "leaving"}},
	}
	// Terms are separated by | and their requirements by &.
	for affinity, want := range map[string]string{
		"kubernetes.io/hostname=host-a":                 "a",
		"kubernetes.io/hostname=missing":                "missing",
		"kubernetes.io/hostname=host-a,b":               "",
		"kubernetes.io/hostname=b,gone":                 "b",
		"kubernetes.io/hostname=b,leaving":              "b",
		"kubernetes.io/hostname=leaving":                "leaving",
		"metadata.name=a":                               "a",
		"csi/node=id-b":                                 "b",
		"csi/zone=z&csi/node=id-a":                      "a",
		"csi/node=id-a|csi/node=id-b":                   "",
		"csi/node=id-a|topology.kubernetes.io/zone=far": "",
		"csi/zone=z":                                    "",
		"topology.kubernetes.io/zone=z":                 "",
		"volume-set=db":                                 "",
		"tier=fast":                                     "",
	} {
		selector := &corev1.NodeSelector{}
		for text := range strings.SplitSeq(affinity, "|") {
			var term corev1.NodeSelectorTerm
			for requirement := range strings.SplitSeq(text, "&") {
				key, values, _ := strings.Cut(requirement, "=")
				term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(values, ",")})
			}
			selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, term)
		}
		volumes := []corev1.PersistentVolume{{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: selector}}}}
		if got := ByNode(volumes, nodes, claims); len(got) > 0 {
			t.Errorf("%s: a volume that is not bound is tied to %v", affinity, got)
		}
		volumes[0].Status.Phase = corev1.VolumeBound
		if got := strings.Join(slices.Sorted(maps.Keys(ByNode(volumes, nodes, claims))), " "); got != want {
			t.Errorf("%s: tied to %q, want %q", affinity, got, want)
		}
	}
}
