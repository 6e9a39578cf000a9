package capture

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/scenario"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestACaptureLoadsAndHoldsNoSecret(t *testing.T) {
	builder := fake.NewClientBuilder()
	for document := range strings.SplitSeq(read(t, "testdata/cluster.yaml"), "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatal(err)
		}
		builder.WithObjects(&object)
	}
	dir := filepath.Join(t.TempDir(), "new")
	_, notes, err := Write(t.Context(), builder.Build(), []byte("silo: east\n"), dir)
	if err != nil {
		t.Fatal(err)
	}
	manifests := read(t, filepath.Join(dir, manifestsFile))
	if all := manifests + read(t, filepath.Join(dir, ScenarioFile)); strings.Contains(all, "hunter2") {
		t.Errorf("a secret is left in:\n%s", all)
	}
	for _, kept := range []string{"cpu: 500m", "hostPort: 80", "claimName: data", "do-not-disrupt", "k8s.oxide/internal", "maxPods: 50", "tier: web"} {
		if !strings.Contains(manifests, kept) {
			t.Errorf("%q is missing from:\n%s", kept, manifests)
		}
	}
	s, err := scenario.Load(filepath.Join(dir, ScenarioFile))
	if err != nil {
		t.Fatal(err)
	}
	var applied []string
	for _, line := range s.Plan() {
		if object, found := strings.CutPrefix(line, "at the start: apply "); found {
			applied = append(applied, object)
		}
	}
	for what, diff := range map[string]string{
		"objects": cmp.Diff([]string{
			"PersistentVolumeClaim shop/data", "OxideNodeClass custom", "OxideNodeClass plain", "Deployment kube-system/provider",
			"StatefulSet shop/db", "Pod shop/bare", "Service shop/web",
		}, applied),
		"flags":   cmp.Diff([]string{"--max-instance-size=8-32", "--quota-reserve=10%", "--gc-report-only"}, s.ProviderArgs),
		"classes": cmp.Diff([]string{"fast"}, s.LocalStorageClasses),
	} {
		if diff != "" {
			t.Errorf("%s (-want +got):\n%s", what, diff)
		}
	}
	for _, said := range []string{"OxideNodeClass custom needs a Secret", "--instance-types-file-path", "FEATURE_GATES", "no Deployment of oxide-cloud"} {
		if !strings.Contains(strings.Join(notes, "\n"), said) {
			t.Errorf("no note says %q: %q", said, notes)
		}
	}
	if err := CheckDir(dir); err == nil {
		t.Error("a second capture would overwrite the first")
	}
}
