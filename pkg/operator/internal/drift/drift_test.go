package drift

import (
	"maps"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

type class = v1alpha1.OxideNodeClass

func resolved(t *testing.T) *class {
	nodeClass := parse(t, smallest)
	nodeClass.Status = v1alpha1.OxideNodeClassStatus{
		Image:              &v1alpha1.ResolvedImage{ID: "image"},
		Subnets:            []v1alpha1.ResolvedSubnet{{ID: "a"}, {ID: "b"}},
		DataDisks:          []v1alpha1.ResolvedDataDisk{{Name: "disk", SnapshotID: "snapshot"}},
		SSHKeys:            []v1alpha1.ResolvedSSHKey{{ID: "key"}},
		IPPools:            []v1alpha1.ResolvedIPPool{{ID: "pool"}},
		AntiAffinityGroups: []v1alpha1.ResolvedGroup{{ID: "group"}},
	}
	for _, condition := range nodeClass.StatusConditions().List() {
		nodeClass.StatusConditions().SetTrue(condition.Type)
	}
	return nodeClass
}

func launched(nodeClass *class) *karpv1.NodeClaim {
	claim := &karpv1.NodeClaim{}
	claim.Annotations = Annotations(nodeClass, "a")
	return claim
}

func grow(c *class) { c.Spec.BootDisk.Size = resource.MustParse("80Gi") }

func TestReason(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*class)
		want   cloudprovider.DriftReason
	}{
		"nothing changed":         {func(*class) {}, ""},
		"spec edited":             {grow, NodeClass},
		"newer image":             {func(c *class) { c.Status.Image.ID = "newer" }, Image},
		"own subnet dropped":      {func(c *class) { c.Status.Subnets = c.Status.Subnets[1:] }, Subnet},
		"other subnet dropped":    {func(c *class) { c.Status.Subnets = c.Status.Subnets[:1] }, ""},
		"snapshot taken anew":     {func(c *class) { c.Status.DataDisks[0].SnapshotID = "newer" }, Dependency},
		"SSH key removed":         {func(c *class) { c.Status.SSHKeys = nil }, Dependency},
		"other pool":              {func(c *class) { c.Status.IPPools[0].ID = "other" }, Dependency},
		"other group":             {func(c *class) { c.Status.AntiAffinityGroups[0].ID = "other" }, Dependency},
		"image renamed":           {func(c *class) { c.Status.Image.Name = "other" }, ""},
		"no image resolved":       {func(c *class) { c.Status.Image = nil }, ""},
		"edit not yet resolved":   {func(c *class) { grow(c); c.Generation++ }, ""},
		"fallback image":          {func(c *class) { c.Status.Image = &v1alpha1.ResolvedImage{ID: "older", Fallback: true} }, ""},
		"edit with bad user data": {func(c *class) { grow(c); c.StatusConditions().SetFalse(v1alpha1.ConditionBootstrapReady, "Bad", "") }, ""},
		"image on trial": {func(c *class) {
			c.Status.Image.ID = "newer"
			c.Status.ImageRecords = []v1alpha1.ImageRecord{{ID: "newer", Failures: &v1alpha1.JoinFailures{BackOffs: 1}}}
		}, ""},
	} {
		nodeClass := resolved(t)
		claim := launched(nodeClass)
		test.change(nodeClass)
		if got := Reason(nodeClass, claim); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestClaimWithNoRecordDoesNotDrift(t *testing.T) {
	if got := Reason(resolved(t), &karpv1.NodeClaim{}); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestNewHashVersionNeitherStartsNorEndsDrift(t *testing.T) {
	older := func(hash string) map[string]string {
		return map[string]string{v1alpha1.AnnotationHashVersion: "v0", v1alpha1.AnnotationHash: hash, v1alpha1.AnnotationResolvedHash: "same"}
	}
	for hash, want := range map[string]cloudprovider.DriftReason{"current": "", "stale": NodeClass} {
		nodeClass := resolved(t)
		nodeClass.Annotations = older("current")
		claim := launched(nodeClass)
		maps.Copy(claim.Annotations, older(hash))
		if got := Reason(nodeClass, claim); got != "" {
			t.Errorf("%s claim before the migration: got %q", hash, got)
		}
		maps.Copy(claim.Annotations, Migrate(nodeClass, claim))
		if got := Reason(nodeClass, claim); got != want {
			t.Errorf("%s claim: got %q, want %q", hash, got, want)
		}
		if again := Migrate(nodeClass, claim); again != nil {
			t.Errorf("%s claim is migrated twice: %v", hash, again)
		}
		if grow(nodeClass); Reason(nodeClass, claim) != NodeClass {
			t.Errorf("%s claim ignores a real edit", hash)
		}
	}
}
