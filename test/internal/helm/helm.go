// Package helm runs the helm on the PATH for tests.
package helm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Require skips the test if helm is missing, except in CI, where it fails.
func Require(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		missing(t, "helm is not on the PATH: `hack/tools.sh helm` puts it where make finds it")
	}
}

func missing(t testing.TB, message string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	t.Skip(message)
}

// Run returns what helm printed. It reaches a cluster only if the arguments name a kubeconfig.
func Run(t testing.TB, stdin string, args ...string) ([]byte, error) {
	t.Helper()
	Require(t)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
	cmd.Stdin, cmd.Stderr = bytes.NewBufferString(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("helm %s: %w: %s", args[0], err, &stderr)
	}
	return output, nil
}
