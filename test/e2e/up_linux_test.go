//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

func TestUpPassesArgumentsOnAndListensOnlyOnLoopback(t *testing.T) {
	t.Parallel()
	const providerArg, ccmArg = "--log-level=debug", "--reserved-ports=81,82"
	up := startUp(t, t.TempDir(), "--provider-arg", providerArg, "--ccm-arg", ccmArg)
	up.awaitReady()

	var args, files []string
	for _, id := range append(up.children(), strconv.Itoa(up.cmd.Process.Pid)) {
		pid, _ := strconv.Atoi(id) // It came from /proc.
		process, err := procfs.NewProc(pid)
		if err != nil {
			t.Fatal(err)
		}
		line, lineErr := process.CmdLine()
		open, openErr := process.FileDescriptorTargets()
		if err := errors.Join(lineErr, openErr); err != nil {
			t.Fatal(err)
		}
		args, files = append(args, line...), append(files, open...)
	}
	if !slices.Contains(args, providerArg) || !slices.Contains(args, ccmArg) {
		t.Errorf("the programs have the arguments %q", args)
	}

	var listeners int
	for _, socket := range tcpSockets(t) {
		const listening = 10
		if socket.St != listening || !slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			continue
		}
		if listeners++; !socket.LocalAddr.IsLoopback() {
			t.Errorf("something listens on %s, port %d", socket.LocalAddr, socket.LocalPort)
		}
	}
	// etcd, the rack, the API server, the CCM, and the provider's metrics and health.
	if err := want("listeners", listeners, 6); err != nil {
		t.Error(err)
	}
	up.signal(syscall.SIGINT)
	up.wantCleanEnd()
}

//nolint:staticcheck // It is deprecated for being slow with many sockets, which a test has not.
func tcpSockets(t *testing.T) procfs.NetTCP {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		t.Fatal(err)
	}
	v4, err := proc.NetTCP()
	if err != nil {
		t.Fatal(err)
	}
	v6, _ := proc.NetTCP6() // A machine may have no IPv6.
	return append(v4, v6...)
}
