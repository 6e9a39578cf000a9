package namespace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Net is a network namespace. It lasts while it is open or has a process.
type Net struct{ file *os.File }

// OwnNet returns the namespace of this process.
func OwnNet() (*Net, error) {
	file, err := os.Open("/proc/self/ns/net")
	return &Net{file}, err
}

// NewNet makes a namespace that forwards packets.
func NewNet() (*Net, error) {
	n, result := &Net{}, make(chan error)
	go func() {
		// The thread is never unlocked, so Go discards it and no other goroutine lands in the namespace.
		runtime.LockOSThread()
		result <- n.create()
	}()
	if err := <-result; err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	return n, nil
}

func (n *Net) create() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	if n.file, err = os.Open("/proc/thread-self/ns/net"); err != nil {
		return err
	}
	// Under /proc/sys/net, a thread sees its own namespace.
	return errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0),
		// A new link would carry no IPv6 for a second or two, while it looks for another owner of its address.
		os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0))
}

// The main thread cannot be discarded, and /proc/self shows its namespace. This keeps other goroutines off it.
func init() { runtime.LockOSThread() }

// Path names the namespace to other programs.
func (n *Net) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// Close lets the namespace go.
func (n *Net) Close() { _ = n.file.Close() }

// Run runs a program in the namespace, and returns its output.
func (n *Net) Run(input string, command ...string) (string, error) {
	cmd := exec.Command("nsenter", append([]string{"--net=" + n.Path()}, command...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, output)
	}
	return string(output), nil
}

// IP runs lines of ip(8), and stops at the first that fails.
func (n *Net) IP(format string, args ...any) error {
	_, err := n.Run(fmt.Sprintf(format, args...)+"\n", "ip", "-batch", "-")
	return err
}
