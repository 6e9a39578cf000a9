package realguest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// machine is an instance from its first boot until it is deleted. Its directory is a runc bundle:
//
//	disk/      the boot disk's file system
//	root/      the node image, with the boot disk laid over it
//	hardware/  what the guest's first process mounts over /proc and /sys
type machine struct {
	Options
	id, dir string
	number  uint8

	formatted bool
	// kill is nil while the power is off.
	kill func()
}

func containerName(instance rack.Instance) string { return instance.ID }

func runc(ctx context.Context, stateDir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "runc", append([]string{"--root", filepath.Join(stateDir, "runc")}, args...)...)
	// The terminal's Ctrl-C is for the simulator alone.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (m *machine) path(elements ...string) string {
	return filepath.Join(m.dir, filepath.Join(elements...))
}

func (m *machine) powerOn(instance rack.Instance, disks []disk, console console) (err error) {
	m.powerOff()
	if !m.formatted {
		if err := m.install(disks[0]); err != nil {
			return err
		}
		m.formatted = true
	}
	port, err := m.Network.Connect(instance, m.number)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			m.Network.Disconnect(m.id)
		}
	}()
	// systemd writes only to a console that is a terminal.
	serial, terminal, err := pty.Open()
	if err != nil {
		return err
	}
	go func() {
		defer serial.Close()
		_, _ = io.Copy(console, serial) // It ends with an error when the terminal is closed.
	}()
	spec, err := json.Marshal(m.spec(instance, disks, port.Path(), terminal.Name()))
	err = errors.Join(err, os.RemoveAll(m.path("hardware")))
	err = errors.Join(err,
		writeFiles(m.dir, map[string][]byte{"config.json": spec}),
		writeFiles(m.path("hardware"), hardware(instance, disks)),
		writeFiles(m.path("root"), bootFiles(instance, port.Pods)))
	if err == nil {
		err = m.run(instance, terminal, console)
	}
	if err != nil {
		_ = terminal.Close()
	}
	return err
}

// install makes the boot disk. The image is not copied, so that guests boot quickly and share its pages.
func (m *machine) install(boot disk) error {
	if output, err := exec.Command("mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init,lazy_journal_init", boot.device).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	if err := errors.Join(os.MkdirAll(m.path("disk"), 0o755), os.MkdirAll(m.path("root"), 0o755)); err != nil {
		return err
	}
	// Nothing here outlives the simulator, so the disk is spared the flushes and the zeroing of its inode tables.
	if err := unix.Mount(boot.device, m.path("disk"), "ext4", 0, "noinit_itable,nobarrier"); err != nil {
		return fmt.Errorf("mounting the boot disk: %w", err)
	}
	for _, name := range []string{"upper", "work", "lib"} {
		if err := os.Mkdir(m.path("disk", name), 0o755); err != nil {
			return err
		}
	}
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", filepath.Join(m.Image, "root"), m.path("disk", "upper"), m.path("disk", "work"))
	if err := unix.Mount("overlay", m.path("root"), "overlay", 0, layers); err != nil {
		return fmt.Errorf("mounting the node image: %w", err)
	}
	// containerd cannot make overlays on an overlay, and the kubelet measures the file system under its directory.
	if err := unix.Mount(m.path("disk", "lib"), m.path("root", "var", "lib"), "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting /var/lib: %w", err)
	}
	return nil
}

func (m *machine) run(instance rack.Instance, terminal *os.File, console console) error {
	name := containerName(instance)
	cmd := runc(context.Background(), m.StateDir, "run", "--bundle", m.dir, name)
	cmd.Stdout, cmd.Stderr = console, console
	if err := cmd.Start(); err != nil {
		return err
	}
	ended, killed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		defer terminal.Close()
		_ = cmd.Wait() // The console has the reason.
		select {
		case <-killed:
		default:
			console.printf("oxide-sim: the guest ended by itself, with %s\n", cmd.ProcessState)
			_ = m.Rack.PowerOff(m.id) // Fails only if the instance is down already.
		}
	}()
	m.kill = func() {
		close(killed)
		// runc knows nothing of a container that it is still making.
		for {
			_ = runc(context.Background(), m.StateDir, "kill", name, "KILL").Run()
			select {
			case <-ended:
				return
			case <-time.After(time.Second):
			}
		}
	}
	return nil
}

// powerOff pulls the cable first, so that no peer learns of the end from a closing socket.
func (m *machine) powerOff() {
	if m.kill != nil {
		m.Network.Disconnect(m.id)
		m.kill()
		m.kill = nil
	}
}

func (m *machine) remove() {
	m.powerOff()
	for _, name := range slices.Backward([]string{"disk", "root"}) {
		_ = unix.Unmount(m.path(name), unix.MNT_DETACH) // Fails only if it was never mounted.
	}
	_ = os.RemoveAll(m.dir)
}

func writeFiles(root string, files map[string][]byte) error {
	// A guest may have left a link where a file goes, which must not lead out of its root.
	if err := os.MkdirAll(root, 0o755); err != nil {
		return err
	}
	dir, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	for name, content := range files {
		name = filepath.Join(".", name)
		if err := errors.Join(dir.MkdirAll(filepath.Dir(name), 0o755), dir.WriteFile(name, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}
