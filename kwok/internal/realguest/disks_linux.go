package realguest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// releaseTimeout is how long the kernel may take to unmount the disks of a guest that has ended.
const releaseTimeout = time.Minute

// disks holds the content of the rack's disks and snapshots, from their first use until the rack deletes them.
// Each is a sparse file with no name, and a disk's loop device clears itself, so all go when the simulator does.
type disks struct {
	dir string

	mu sync.Mutex
	// contents and devices are by ID. What has no content is blank.
	contents, devices map[string]*os.File
}

// disk is a disk as a guest sees it.
type disk struct {
	device, serial string
	major, minor   uint32
}

func newDisks(dir string) *disks {
	return &disks{dir: dir, contents: map[string]*os.File{}, devices: map[string]*os.File{}}
}

// attachedTo returns an instance's disks, the boot disk first.
func (d *disks) attachedTo(instance rack.Instance) (attached []disk, err error) {
	if len(instance.Disks) == 0 {
		return nil, errors.New("it has no boot disk")
	}
	for i, wanted := range instance.Disks {
		if i == 0 {
			wanted.Size -= guest.BootPartitions
		}
		device, err := d.device(wanted)
		if err != nil {
			return nil, fmt.Errorf("making a loop device for %s: %w", wanted.Name, err)
		}
		// The simulator itself keeps a boot disk mounted.
		if i > 0 {
			if err := awaitRelease(device.Name()); err != nil {
				return nil, fmt.Errorf("waiting for the last guest to let go of %s: %w", wanted.Name, err)
			}
		}
		var stat unix.Stat_t
		if err := unix.Fstat(int(device.Fd()), &stat); err != nil {
			return nil, err
		}
		attached = append(attached, disk{
			device: device.Name(), serial: wanted.Name[:min(len(wanted.Name), guest.SerialLength)],
			major: unix.Major(stat.Rdev), minor: unix.Minor(stat.Rdev),
		})
	}
	return attached, nil
}

// awaitRelease returns once nothing has a device mounted. Guests share a kernel, so until then the next one would be
// given the last one's live file system, and never read the disk.
func awaitRelease(device string) error {
	return wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, releaseTimeout, true, func(context.Context) (bool, error) {
		exclusive, err := os.OpenFile(device, os.O_RDONLY|unix.O_EXCL, 0)
		if errors.Is(err, unix.EBUSY) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		return true, exclusive.Close()
	})
}

func (d *disks) device(of rack.Disk) (*os.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if device := d.devices[of.ID]; device != nil {
		return device, nil
	}
	content, err := d.content(of.ID)
	if err != nil {
		return nil, err
	}
	if err := content.Truncate(int64(of.Size)); err != nil {
		return nil, err
	}
	device, err := newLoopDevice(content)
	if err == nil {
		d.devices[of.ID] = device
	}
	return device, err
}

func (d *disks) content(id string) (*os.File, error) {
	if d.contents[id] == nil {
		file, err := os.OpenFile(d.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
		if err != nil {
			return nil, err
		}
		d.contents[id] = file
	}
	return d.contents[id], nil
}

func (d *disks) copy(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	source := d.contents[from]
	if source == nil {
		return nil
	}
	target, err := d.content(to)
	if err != nil {
		return err
	}
	return copyAtOneMoment(target, source)
}

// keepOnly drops all that the state lacks. It reads that after its own list, so as to keep a copy made meanwhile.
func (d *disks) keepOnly(read func() rack.State) {
	d.mu.Lock()
	gone := maps.Clone(d.contents)
	d.mu.Unlock()
	state := read()
	for _, disk := range state.Disks {
		delete(gone, disk.ID)
	}
	for _, snapshot := range state.Snapshots {
		delete(gone, snapshot.ID)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, content := range gone {
		_, _ = d.devices[id].Close(), content.Close() // There may be no device, and nothing is read again.
		delete(d.devices, id)
		delete(d.contents, id)
	}
}

func newLoopDevice(backing *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{
			Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR},
		})
		if err == nil {
			return device, nil
		}
		_ = device.Close()
		// Another program may take a free device first.
		if !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
}
