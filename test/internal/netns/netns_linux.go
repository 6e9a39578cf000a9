// Package netns runs a test program in a network namespace of its own, which has no route out.
// The namespace has no name, so the kernel removes it when the test ends, however it ends.
package netns

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// outerVariable holds the identity of the namespace that the test was started in.
const outerVariable = "TEST_OUTER_NAMESPACE"

// Main is the whole of a TestMain. It fails at once if one of the tools is missing.
func Main(m *testing.M, tools ...string) {
	current, err := os.Readlink("/proc/self/ns/net")
	if outer := os.Getenv(outerVariable); err == nil && outer != "" && outer != current {
		os.Exit(m.Run())
	}
	if err == nil {
		err = rerunIsolated(current, tools)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func rerunIsolated(outer string, tools []string) error {
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			return err
		}
	}
	// The death signal comes when the thread that started the child ends.
	runtime.LockOSThread()
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), outerVariable+"="+outer)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making a network namespace, which needs root: %w", err)
	}
	return cmd.Wait()
}
