//go:build e2e && linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

// On simulated guests the charts' pods run nothing, and the simulator's own provider and CCM go on doing the work.
// So the releases must neither collide with those, nor take their roles along when they are removed.
func TestTheInstallPageWorksAgainstTheSimulator(t *testing.T) {
	t.Parallel()
	helm.Require(t)
	charts, err := filepath.Abs(filepath.Join(repositoryRoot, "charts"))
	if err != nil {
		t.Fatal(err)
	}
	u := startUp(t, t.TempDir())
	u.awaitReady()
	if err := os.Symlink(charts, filepath.Join(u.dir, "charts")); err != nil {
		t.Fatal(err)
	}
	follow := func(heading string) {
		t.Log(u.shell(`cd "$HOME"; PROJECT=$OXIDE_PROJECT REGISTRY=` + testRegistry + "\n" + strings.Join(shellBlocks(t, "install.md", heading), "")))
	}
	const nodeClass = "5. Make a NodeClass and a NodePool"
	for _, heading := range []string{"3. Give the cluster its credentials", "4. Install the charts", nodeClass, "Remove", nodeClass} {
		follow(heading)
	}
	u.signal(syscall.SIGINT)
	u.wantCleanEnd()
}
