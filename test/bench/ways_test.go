//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const withoutNominations = "--nomination-timeout=0"

// packingWays compares what could be done about packing, each on its own.
func (b *bench) packingWays(t *testing.T) {
	slow := oxideProvider
	slow.latency.Boot = 20 * time.Second
	// These are Kubernetes' own defaults, which the simulator raises. The pods then come over a minute, in several batches.
	slow.controllerManager.Args = []string{"--kube-api-qps=20", "--kube-api-burst=30"}
	slow.scheduler.Args = []string{"--kube-api-qps=50", "--kube-api-burst=100"}
	plain := slow.with(withoutNominations)
	for _, way := range []struct {
		name     string
		provider provider
		prepare  func(*rig)
	}{
		{"nominations", slow, nil},
		{"nothing", plain, nil},
		{"finer-catalogue", plain.with(finerCatalogue(t)), nil},
		{"smaller-nodes", plain.with("--max-instance-size=16-128"), nil},
		{"open-together", plain, (*rig).openTogether},
	} {
		for i, deployments := range [][]*appsv1.Deployment{smallAndLarge(b.versus), unlike(1, 2*b.versus), unlike(2, 2*b.versus)} {
			name := fmt.Sprint(way.name, "-", i)
			t.Run(name, func(t *testing.T) {
				r := b.start(t, way.provider, "ways-"+name)
				defer r.stop()
				if way.prepare != nil {
					way.prepare(r)
				}
				b.addRow(name, r.arrive(deployments).String(), "", "")
			})
		}
	}
}

// finerCatalogue returns the flag for a file with the usual numbers of vCPUs, and memory in steps of 8 GiB.
func finerCatalogue(t *testing.T) string {
	const entry = `{"name": "%[1]d-%[2]d", "architecture": "amd64", "operatingSystems": ["linux"], "resources": {"cpu": "%[1]d", "memory": "%[2]dGi"}}`
	var entries []string
	for _, cpus := range []int{1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64} {
		for memory := cpus; memory <= min(16*cpus, 512); memory++ {
			if memory%8 == 0 || slices.Contains([]int{1, 2, 4, 6, 12}, memory) {
				entries = append(entries, fmt.Sprintf(entry, cpus, memory))
			}
		}
	}
	path := filepath.Join(t.TempDir(), "instance-types.json")
	if err := os.WriteFile(path, []byte("["+strings.Join(entries, ",")+"]"), 0o644); err != nil {
		t.Fatal(err)
	}
	return "--instance-types-file-path=" + path
}

// openTogether keeps a startup taint on new nodes until every claim has its Node, so that the scheduler has them all to choose from.
func (r *rig) openTogether() {
	const key = "example.com/closed"
	r.patch(r.pool, `{"spec": {"template": {"spec": {"startupTaints": [{"key": %q, "effect": "NoSchedule"}]}}}}`, key)
	isClosed := func(taint corev1.Taint) bool { return taint.Key == key }
	go func() {
		for ; r.ctx.Err() == nil; time.Sleep(time.Second) {
			var claims karpv1.NodeClaimList
			if r.Client.List(r.ctx, &claims) != nil || len(claims.Items) > r.watch.nodeCount() {
				continue
			}
			for _, object := range r.watch.nodes.List() {
				if node := object.(*corev1.Node); slices.ContainsFunc(node.Spec.Taints, isClosed) {
					opened := node.DeepCopy()
					opened.Spec.Taints = slices.DeleteFunc(opened.Spec.Taints, isClosed)
					// The next pass repeats what fails.
					_ = r.Client.Patch(r.ctx, opened, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
				}
			}
		}
	}()
}
