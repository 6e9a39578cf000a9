//go:build real && linux

package real

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/workstation"
)

const (
	checkout = "../.."
	// logs keeps, for each test, the control plane's logs, the guests' consoles and journals, and the pods' output.
	logs     = checkout + "/.cache/real"
	patience = 6 * time.Minute
)

// lab is a cluster of real guests, and a workstation outside its VPC.
type lab struct {
	*cluster.Cluster
	shell *workstation.Workstation
}

func startLab(t *testing.T, options cluster.Options) *lab {
	t.Helper()
	options.Dir = filepath.Join(logs, t.Name())
	must(t, os.RemoveAll(options.Dir))
	c, err := cluster.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(c.Stop)
	l := &lab{Cluster: c}
	l.shell, err = workstation.New(c, checkout, os.Stdout)
	must(t, err)
	t.Cleanup(l.shell.Close)
	t.Cleanup(func() {
		if t.Failed() {
			l.keepEvidence()
			t.Log("logs are in", c.Dir)
		}
	})
	l.run(t, `export PATH="$PWD/bin:$PATH"`)
	return l
}

// startBare has one control-plane node, and nothing of ours.
func startBare(t *testing.T) *lab {
	t.Helper()
	options, err := workstation.BareCluster(checkout)
	must(t, err)
	return startLab(t, options)
}

// install follows the guide as far as the NodePool.
func install(t *testing.T) *lab {
	t.Helper()
	l := startBare(t)
	l.follow(t, guide.Build, guide.Credentials, guide.Charts, guide.NodePool)
	return l
}

func (l *lab) follow(t *testing.T, headings ...string) string {
	t.Helper()
	output, err := l.shell.Follow(t.Context(), headings...)
	must(t, err)
	return output
}

func (l *lab) run(t *testing.T, format string, args ...any) string {
	t.Helper()
	output, err := l.shell.Run(t.Context(), fmt.Sprintf(format, args...))
	must(t, err)
	return strings.TrimSpace(output)
}

// cleanUp is [lab.run] for a test that has ended, and whose context has too.
func (l *lab) cleanUp(t *testing.T, format string, args ...any) {
	t.Helper()
	if _, err := l.shell.Run(context.Background(), fmt.Sprintf(format, args...)); err != nil {
		t.Error(err)
	}
}

// remove follows the guide's last step, and expects the rack to be as it began.
func (l *lab) remove(t *testing.T) {
	t.Helper()
	l.follow(t, guide.Remove)
	if wrong := append(l.Rack.Leftovers(), l.Rack.Tampered()...); len(wrong) > 0 {
		t.Errorf("left on the rack, or not ours to touch: %v", wrong)
	}
}

func (l *lab) keepEvidence() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, _ = l.shell.Run(ctx, "kubectl get nodes,pods,services --all-namespaces --output wide")
	_, _ = l.shell.Run(ctx, fmt.Sprintf("kubectl cluster-info dump --all-namespaces --output-directory %q", filepath.Join(l.Dir, "dump")))
	for _, instance := range l.Rack.State().Instances {
		journal, _ := l.Real.Exec(ctx, instance.ID, "journalctl", "--no-pager")
		_ = os.WriteFile(filepath.Join(l.Dir, "consoles", instance.Name+".journal"), journal, 0o600)
	}
}

// launched returns the Nodes that Karpenter made.
func (l *lab) launched(t *testing.T) []corev1.Node {
	t.Helper()
	var nodes corev1.NodeList
	must(t, l.Client.List(t.Context(), &nodes, client.HasLabels{"karpenter.sh/nodepool"}))
	return nodes.Items
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, errors.Join(last, err))
	}
}

func want[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
