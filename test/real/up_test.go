//go:build real && linux

package real

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

// machineState prints what a node would change if it could. Counters that move by themselves are left out.
const machineState = `
cat /proc/self/mountinfo; ip -brief address; ip route; nft list ruleset; losetup --list; ls /sys/block /dev
find /sys/fs/cgroup -type d -name 'oxide-sim-*' -o -type d -name k8s.io -o -type d -name kubepods
grep -r . /proc/sys/vm /proc/sys/kernel/panic* /proc/sys/kernel/keys /proc/sys/kernel/core_pattern /proc/sys/kernel/pid_max \
	/proc/sys/fs/nr_open /proc/sys/fs/file-max /proc/sys/fs/inotify /proc/sys/net/netfilter/nf_conntrack_max 2>/dev/null
ps -e -o state=,comm= | grep -v ^Z | cut -c3- | grep -E 'kube|containerd|systemd|runc|oxide' | sort`

func TestUpLeavesTheMachineAsItWas(t *testing.T) {
	sim, err := cluster.FindProgram("oxide-sim")
	must(t, err)
	state := func() []string {
		output, _ := exec.Command("sh", "-c", machineState).Output() // grep fails when it finds nothing.
		return strings.Split(string(output), "\n")
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			before, dir := state(), t.TempDir()
			up := exec.CommandContext(t.Context(), sim, "up", "--guests", "real", "--dir", dir, "--without", "karpenter",
				"--rack", filepath.Join(checkout, "kwok/examples/racks/one-fixed-node.yaml"))
			var output strings.Builder
			up.Stdout, up.Stderr = &output, &output
			must(t, up.Start())
			env := filepath.Join(dir, cluster.EnvFile)
			eventually(t, "the env file", func() error { _, err := os.Stat(env); return err })

			refusal, err := exec.Command("sh", "-c", `. "$0"`, env).CombinedOutput()
			_, enter, found := strings.Cut(string(refusal), "sudo ")
			if err == nil || !found {
				t.Fatalf("outside the simulator's network, the env file gave %q and %v", refusal, err)
			}
			inside := exec.Command("sh", "-c", enter)
			inside.Env = append(os.Environ(), "PATH="+filepath.Dir(sim)+":"+os.Getenv("PATH"))
			inside.Stdin = strings.NewReader(". " + env + ` && kubectl run web --image nginx --overrides '{"spec": {"nodeName": "control-plane"}}' &&
				kubectl wait --for=condition=Ready pod/web --timeout=5m && kubectl exec web -- wget -qO- http://127.0.0.1`)
			if reply, err := inside.CombinedOutput(); err != nil || !strings.Contains(string(reply), "Hello from web") {
				t.Fatalf("inside, a pod gave %s and %v", reply, err)
			}
			must(t, want("a running node shows in the machine's state", cmp.Equal(before, state()), false))

			must(t, up.Process.Signal(signal))
			if err := up.Wait(); err != nil && signal == syscall.SIGINT {
				t.Errorf("%v: %s", err, &output)
			}
			eventually(t, "the machine to be as it was", func() error { return want("the difference", cmp.Diff(before, state()), "") })
		})
	}
}
