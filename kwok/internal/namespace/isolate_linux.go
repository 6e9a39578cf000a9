package namespace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// prefixVariable hands the child the start of its cgroups' names.
const prefixVariable = "OXIDE_SIM_CGROUP_PREFIX"

// Isolation describes the namespaces that this process runs in.
type Isolation struct {
	// Net is the path by which a process outside can enter the network namespace.
	Net string
	// CgroupPrefix must begin the name of each cgroup that is to be removed at the end.
	CgroupPrefix string
}

var current *Isolation

// Current returns nil unless [Isolate] has returned without an error.
func Current() *Isolation { return current }

// Isolate runs the program again in new namespaces. It returns in that child. The parent exits with the child's status.
func Isolate() error {
	// A program that the child starts inherits the variable, but is not the first of its PID namespace.
	if prefix := os.Getenv(prefixVariable); prefix != "" && os.Getpid() == 1 {
		return enter(prefix)
	}
	status, err := supervise()
	if err != nil {
		return err
	}
	os.Exit(status)
	return nil
}

func enter(prefix string) error {
	// Until /proc is mounted anew, it shows the ID by which the outside knows this process.
	outerPID, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("keeping mounts from the machine: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	current = &Isolation{Net: "/proc/" + outerPID + "/ns/net", CgroupPrefix: prefix}
	return nil
}

func supervise() (status int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("this makes Linux namespaces, and needs root")
	}
	temp, err := os.MkdirTemp("", "oxide-sim-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(temp)
	prefix := "oxide-sim-" + strings.ToLower(rand.Text()[:8])
	defer removeCgroups(prefix)
	defer removeLoopDevices(loopDevices())

	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child := exec.Command(self, os.Args[1:]...)
	child.Env = append(os.Environ(), prefixVariable+"="+prefix, "TMPDIR="+temp)
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGTERM,
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	// The death signal comes when the thread that started the child ends.
	runtime.LockOSThread()
	if err := child.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces: %w", err)
	}
	go func() {
		for received := range signals {
			_ = child.Process.Signal(received) // Fails only if it has ended.
		}
	}()
	_ = child.Wait() // ProcessState tells the same.
	return child.ProcessState.ExitCode(), nil
}

// removeCgroups searches, because where a cgroup lies depends on the version and on the caller's own.
func removeCgroups(prefix string) {
	var found []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, "/"+prefix) {
			found = append(found, path)
		}
		return nil //nolint:nilerr // Other programs' cgroups come and go during the walk.
	})
	for _, path := range slices.Backward(found) {
		if err := os.Remove(path); err != nil {
			fmt.Fprintln(os.Stderr, "Cannot remove a guest's cgroup:", err)
		}
	}
}

func loopDevices() []string {
	devices, _ := filepath.Glob("/sys/block/loop*") // The pattern is valid.
	return devices
}

// removeLoopDevices removes those that the kernel made on demand. It refuses for one that anybody uses.
func removeLoopDevices(before []string) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return
	}
	defer control.Close()
	for _, device := range loopDevices() {
		if number, err := strconv.Atoi(strings.TrimPrefix(device, "/sys/block/loop")); err == nil && !slices.Contains(before, device) {
			_ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number)
		}
	}
}
