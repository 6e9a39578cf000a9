//go:build datapath && linux

package datapath

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// host is a network namespace with one address.
type host struct {
	address   netip.Addr
	namespace *os.File
}

var links atomic.Int32

// newRackHost gives an address to the namespace that the test runs in.
func newRackHost(t *testing.T, address netip.Addr) *host {
	h := openHost(t, address, func() error { return nil })
	t.Cleanup(func() { h.ip(t, "address del %s/32 dev lo", address) })
	return h
}

// attach makes a host that sends everything through h.
func (h *host) attach(t *testing.T, address netip.Addr) *host {
	child := openHost(t, address, func() error { return unix.Unshare(unix.CLONE_NEWNET) })
	link := fmt.Sprint("veth", links.Add(1))
	h.ip(t, "link add name %s up type veth peer name eth0 netns %s", link, child.path())
	t.Cleanup(func() { h.ip(t, "link del %s", link) })
	h.ip(t, "route add %s dev %s", address, link)
	child.ip(t, "link set eth0 up")
	child.ip(t, "route add default via %s dev eth0 onlink src %s", h.address, address)
	return child
}

func openHost(t *testing.T, address netip.Addr, enter func() error) *host {
	t.Helper()
	h := &host{address: address}
	must(t, onOwnThread(func() (err error) {
		if err := enter(); err != nil {
			return err
		}
		if h.namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		// Under /proc/sys/net, a thread sees its own namespace.
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	}))
	t.Cleanup(func() { h.namespace.Close() })
	h.ip(t, "link set lo up")
	h.ip(t, "address add %s/32 dev lo", address)
	return h
}

func (h *host) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd()) }

// do calls f inside the namespace. Sockets that f opens stay there.
func (h *host) do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// onOwnThread never unlocks the thread, so Go discards it and no other goroutine lands in its namespace.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- f()
	}()
	return <-result
}

func (h *host) run(stdin string, command ...string) (string, error) {
	cmd := exec.Command("nsenter", append([]string{"--net=" + h.path()}, command...)...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s on %s: %w: %s", command, h.address, err, output)
	}
	return string(output), nil
}

func (h *host) ip(t *testing.T, format string, args ...any) {
	t.Helper()
	_, err := h.run("", strings.Fields("ip "+fmt.Sprintf(format, args...))...)
	must(t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
