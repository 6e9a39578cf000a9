package instancetype

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func load(t *testing.T, settings Settings) *Catalogue {
	t.Helper()
	catalogue, err := Load(settings)
	if err != nil {
		t.Fatal(err)
	}
	return catalogue
}

func loadText(t *testing.T, text string) (*Catalogue, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "types.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(Settings{FilePath: path})
}

func TestBuiltInCatalogueSpansWhatTheAPIAllows(t *testing.T) {
	entries := load(t, Settings{MaxSize: "254-1536"}).Entries()
	if len(entries) > 300 {
		t.Errorf("%d shapes are too many", len(entries))
	}
	for _, entry := range entries {
		if entry.MemoryGiB < entry.CPUs || entry.MemoryGiB > 16*entry.CPUs {
			t.Errorf("%s is outside 1 to 16 GiB for each vCPU", entry.Name())
		}
		if entry.Price != entry.Shape.Price() {
			t.Errorf("%s costs %v, want %v", entry.Name(), entry.Price, entry.Shape.Price())
		}
	}
	for _, want := range []Shape{{1, 1}, {2, 4}, {4, 16}, {32, 128}, {64, 512}, {128, 1024}, {oxide.MaxCPUs, oxide.MaxMemoryGiB}} {
		if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Shape == want }) {
			t.Errorf("%s is missing", want.Name())
		}
	}
}

func TestCutOffHoldsOnBothAxes(t *testing.T) {
	for maxSize, limit := range map[string]Shape{"": {64, 512}, "8-32": {8, 32}} {
		entries := load(t, Settings{MaxSize: maxSize}).Entries()
		if last := entries[len(entries)-1]; last.Shape != limit {
			t.Errorf("the dearest shape is %s, want %s", last.Name(), limit.Name())
		}
		for _, entry := range entries {
			if !entry.Within(limit) || !entry.Launchable {
				t.Errorf("%+v is listed under %s", entry, limit.Name())
			}
		}
	}
	if _, err := Load(Settings{MaxSize: "64"}); err == nil || !strings.Contains(err.Error(), "--max-instance-size") {
		t.Errorf("a malformed cut-off gives %v", err)
	}
}

func TestShapesInUseStayListed(t *testing.T) {
	got := load(t, Settings{MaxSize: "1-2"}).Entries(Shape{8, 32}, Shape{3, 5}, Shape{1, 2}, Shape{8, 32})
	want := []Entry{{Shape{1, 1}, 0.032, true}, {Shape{1, 2}, 0.035, true}, {Shape{3, 5}, 0.092, false}, {Shape{8, 32}, 0.293, false}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOneNodeIsCheaperThanItsTwoHalves(t *testing.T) {
	if whole, half := (Shape{8, 32}).Price(), (Shape{4, 16}).Price(); whole >= 2*half || whole <= half {
		t.Errorf("8-32 costs %v and 4-16 %v", whole, half)
	}
}

func TestEachShapeHasOneSpelling(t *testing.T) {
	for _, name := range []string{"", "4", "4-", "04-16", "+4-16", "4-16Gi", "0-4", "4--16", "4-16-1", " 4-16"} {
		if shape, err := ParseShape(name); err == nil {
			t.Errorf("%q is read as %v", name, shape)
		}
	}
}

const kwokStyle = `[{
	"name": "4-16",
	"offerings": [{"Price": 0.5, "Available": true, "ReservationCapacity": 0, "Requirements": [
		{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
		{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["test-zone-a"]}]}],
	"architecture": "amd64",
	"operatingSystems": ["linux"],
	"resources": {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "20Gi", "pods": "64"}
}, {"name": "3-5", "resources": {"cpu": 3, "memory": "5120Mi"}}]
`

func TestFileReplacesTheCatalogue(t *testing.T) {
	want := []Entry{{Shape{3, 5}, 0.092, true}, {Shape{4, 16}, 0.5, true}}
	for name, text := range map[string]string{
		"clean":            kwokStyle,
		"saved on Windows": "\ufeff" + strings.ReplaceAll(kwokStyle, "\n", "\r\n"),
		"escaped slashes":  strings.ReplaceAll(kwokStyle, "/", `\/`),
	} {
		catalogue, err := loadText(t, text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if diff := cmp.Diff(want, catalogue.Entries()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestUnavailableEntryIsNotLaunched(t *testing.T) {
	catalogue, err := loadText(t, strings.Replace(kwokStyle, "true", "false", 1))
	if err != nil {
		t.Fatal(err)
	}
	want := []Entry{{Shape{3, 5}, 0.092, true}, {Shape{4, 16}, 0.5, false}}
	if diff := cmp.Diff(want, catalogue.Entries(Shape{4, 16})); diff != "" {
		t.Error(diff)
	}
}

func TestRefusalsNameTheEntryAndTheReason(t *testing.T) {
	for _, test := range []struct{ old, new, entry, reason string }{
		{"on-demand", "spot", "4-16", "spot"},
		{"amd64", "arm64", "4-16", "arm64"},
		{"linux", "windows", "4-16", "windows"},
		{"16Gi", "16.5Gi", "4-16", "whole GiB"},
		{"16Gi", "16G", "4-16", "whole GiB"},
		{"16Gi", "2Ti", "4-16", "at most"},
		{"16Gi", "32Gi", "4-16", "those of 4-32"},
		{`"cpu": "4"`, `"cpu": "3500m"`, "4-16", "whole vCPUs"},
		{`"cpu": "4"`, `"cpu": "4", "cpu": "8"`, "4-16", "cpu"},
		{`"cpu": "4", `, "", "4-16", "must give cpu"},
		{`"pods"`, `"nvidia.com/gpu"`, "4-16", "nvidia.com/gpu"},
		{"topology.kubernetes.io/zone", "example.com/tier", "4-16", "example.com/tier"},
		{"0.5", "-1", "4-16", "price"},
		{"architecture", "arch", "4-16", `"arch"`},
		{"4-16", "m5.xlarge", "m5.xlarge", "<vCPU>-<GiB>"},
		{`"3-5", "resources": {"cpu": 3, "memory": "5120Mi"`, `"4-16", "resources": {"cpu": 4, "memory": "16Gi"`, "entry 2", "twice"},
		{`["linux"],`, `["linux"],,`, "line 7", "not valid JSON"},
		{kwokStyle, "{}", "types.json", "array"},
		{kwokStyle, "[]", "types.json", "no available instance type"},
	} {
		_, err := loadText(t, strings.Replace(kwokStyle, test.old, test.new, 1))
		if err == nil || !strings.Contains(err.Error(), test.entry) || !strings.Contains(err.Error(), test.reason) {
			t.Errorf("with %s: got %v, want an error with %q and %q", test.new, err, test.entry, test.reason)
		}
	}
}
