package helm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	karpenterapis "sigs.k8s.io/karpenter/pkg/apis"
)

// releasedCommit is the last release whose chart held the CRDs as templates.
const releasedCommit = "aae5a08"

// Released unpacks a chart of that release from git, with the CRDs that its build copied in, and returns its directory.
// Karpenter's are those of today's module.
func Released(t testing.TB, chart string) string {
	t.Helper()
	root, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	var archive []byte
	if err == nil {
		archive, err = exec.Command("git", "-C", strings.TrimSpace(string(root)), "archive", releasedCommit, "charts/"+chart, "pkg/apis/crds").Output()
	}
	if err != nil {
		missing(t, fmt.Sprintf("this needs a clone with the commit %s: %v", releasedCommit, err))
	}
	dir := t.TempDir()
	unpack := exec.Command("tar", "-xf", "-", "-C", dir)
	unpack.Stdin = bytes.NewReader(archive)
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("tar: %v\n%s", err, output)
	}
	crds := filepath.Join(dir, "charts", chart, "files", "crds")
	if err := os.Rename(filepath.Join(dir, "pkg", "apis", "crds"), crds); err != nil {
		t.Fatal(err)
	}
	for i, crd := range [][]byte{karpenterapis.NodePoolCRD, karpenterapis.NodeClaimCRD, karpenterapis.NodeOverlayCRD, karpenterapis.CapacityBufferCRD} {
		if err := os.WriteFile(filepath.Join(crds, fmt.Sprintf("karpenter-%d.yaml", i)), crd, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "charts", chart)
}
