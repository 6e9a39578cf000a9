//go:build e2e && linux

package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// upCommand is `oxide-sim up`, run as from a shell.
type upCommand struct {
	t   *testing.T
	dir string
	cmd *exec.Cmd
	// ended is closed once err and output can be read.
	ended  chan struct{}
	err    error
	output bytes.Buffer
}

func startUp(t *testing.T, dir string, args ...string) *upCommand {
	t.Helper()
	u := &upCommand{t: t, dir: dir, ended: make(chan struct{})}
	u.cmd = exec.CommandContext(t.Context(), simulatorProgram(t), append([]string{"up", "--dir", dir}, args...)...)
	u.cmd.Stdout, u.cmd.Stderr, u.cmd.SysProcAttr = &u.output, &u.output, &syscall.SysProcAttr{Setpgid: true}
	if err := u.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		u.err = u.cmd.Wait()
		close(u.ended)
	}()
	t.Cleanup(func() { <-u.ended })
	return u
}

func (u *upCommand) await(what string, done func() bool) {
	u.t.Helper()
	for began := time.Now(); !done(); time.Sleep(pollInterval) {
		if time.Since(began) > patience {
			u.t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (u *upCommand) awaitReady() {
	u.t.Helper()
	u.await("env is written", func() bool {
		select {
		case <-u.ended:
			u.t.Fatalf("it ended with %v:\n%s", u.err, &u.output)
		default:
		}
		return u.hasEnv()
	})
}

func (u *upCommand) hasEnv() bool {
	_, err := os.Stat(filepath.Join(u.dir, "env"))
	return err == nil
}

// shell runs a line after reading the env file, with the built programs on the PATH.
func (u *upCommand) shell(line string) string {
	u.t.Helper()
	output, err := exec.Command("sh", "-ec", `. "$1/env"; PATH=$2:$PATH; export HOME=$1; `+line, "sh", u.dir, filepath.Dir(u.cmd.Path)).CombinedOutput()
	if err != nil {
		u.t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return strings.TrimSpace(string(output))
}

// children finds the simulator's processes by their HOME, so that orphans are found too.
func (u *upCommand) children() (pids []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if env, _ := os.ReadFile(file); bytes.Contains(env, []byte("HOME="+u.dir+"/")) {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

// signal goes to the process group, as a terminal's does.
func (u *upCommand) signal(signal syscall.Signal) {
	u.t.Helper()
	if err := syscall.Kill(-u.cmd.Process.Pid, signal); err != nil {
		u.t.Fatal(err)
	}
	<-u.ended
}

func (u *upCommand) wantCleanEnd() {
	u.t.Helper()
	if err := errors.Join(u.err, want("processes left", len(u.children()), 0), want("env exists", u.hasEnv(), false)); err != nil {
		u.t.Errorf("%v\n%s", err, &u.output)
	}
}

func TestSimulatorsRunSideBySideAndLeaveNothingRunning(t *testing.T) {
	t.Parallel()
	first := startUp(t, filepath.Join(t.TempDir(), "with a space"))
	second := startUp(t, t.TempDir(), "--without", "karpenter,ccm")
	first.awaitReady()
	second.awaitReady()
	if err := errors.Join(want("programs", len(first.children()), 5), want("programs", len(second.children()), 3)); err != nil {
		t.Fatal(err)
	}
	const identity = `echo "$OXIDE_HOST" "$OXIDE_TOKEN"; kubectl get namespace kube-system -o 'jsonpath={.metadata.uid}'`
	others := second.shell(identity)
	for _, value := range strings.Fields(first.shell(identity)) {
		if strings.Contains(others, value) {
			t.Errorf("both simulators have %s", value)
		}
	}
	if found := second.shell("kubectl get nodes,nodepools,oxidenodeclasses -o name"); found != "node/control-plane" {
		t.Errorf("a new cluster has %s", found)
	}

	intruder := startUp(t, first.dir)
	<-intruder.ended
	if intruder.err == nil || !strings.Contains(intruder.output.String(), "another simulator") || !first.hasEnv() {
		t.Errorf("a second simulator in one directory ended with %v:\n%s", intruder.err, &intruder.output)
	}

	first.signal(syscall.SIGINT)
	first.wantCleanEnd()
	second.shell("kubectl get --raw /readyz")
	second.signal(syscall.SIGTERM)
	second.wantCleanEnd()
}

func TestKilledSimulatorTakesItsProcessesAlong(t *testing.T) {
	t.Parallel()
	killed := startUp(t, t.TempDir())
	killed.awaitReady()
	killed.signal(syscall.SIGKILL)
	killed.await("no process is left", func() bool { return len(killed.children()) == 0 })

	next := startUp(t, killed.dir)
	next.await("the API server is starting", func() bool { return len(next.children()) > 0 })
	if next.hasEnv() {
		t.Error("the killed simulator's env file is still there")
	}
	next.signal(syscall.SIGINT)
	next.wantCleanEnd()
}
