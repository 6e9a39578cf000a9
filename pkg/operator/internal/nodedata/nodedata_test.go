package nodedata

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func classWith(t *testing.T, disks string) *v1alpha1.OxideNodeClass {
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := yaml.UnmarshalStrict([]byte("["+disks+"]"), &nodeClass.Spec.DataDisks); err != nil {
		t.Fatal(err)
	}
	return nodeClass
}

func TestNoEditOfANodeClassMakesDataLookLikeScratch(t *testing.T) {
	const data, scratch, other = "{name: a, size: 1Ti}", "{name: a, size: 1Ti, scratch: true}", "{name: b, size: 5Gi}"
	for name, tc := range map[string]struct{ launched, now, want string }{
		"data":                       {data, data, ""},
		"declared later":             {data, scratch, "1024Gi"},
		"taken back":                 {scratch, data, ""},
		"taken back with an edit":    {scratch, data + "," + other, ""},
		"the kubelet's, and drifted": {"{name: a, size: 9Gi, kubeletStorage: true}", other, "9Gi"},
		"the entry is deleted":       {data, "", ""},
		"another disk takes over":    {data, "{name: cache, size: 1Ti, scratch: true}", ""},
		"it becomes the kubelet's":   {data, "{name: a, size: 1Ti, kubeletStorage: true}", ""},
		"reordered":                  {scratch + "," + other, other + "," + scratch, "1024Gi"},
		"two of one size":            {scratch + ",{name: b, size: 1Ti}", scratch, ""},
	} {
		launched := classWith(t, tc.launched)
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationHash: drift.SpecHash(launched)}}}
		claim.Annotations[AnnotationScratch] = declarationOf(launched).scratchOf(claim).String()
		if got := declarationOf(classWith(t, tc.now)).scratchOf(claim).String(); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
