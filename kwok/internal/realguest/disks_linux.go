package realguest

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// disks gives each of the rack's disks a loop device, from its first use until the rack deletes it.
// The file behind one is sparse and has no name, and the device clears itself, so both go when the simulator does.
type disks struct {
	dir string
	// devices is by disk ID.
	devices map[string]*os.File
}

// disk is a disk as a guest sees it.
type disk struct {
	device, serial string
	major, minor   uint32
}

func newDisks(dir string) *disks { return &disks{dir: dir, devices: map[string]*os.File{}} }

// attachedTo returns an instance's disks, the boot disk first.
func (d *disks) attachedTo(instance rack.Instance) (attached []disk, err error) {
	if len(instance.Disks) == 0 {
		return nil, errors.New("it has no boot disk")
	}
	for i, wanted := range instance.Disks {
		device := d.devices[wanted.ID]
		if device == nil {
			if i == 0 {
				wanted.Size -= guest.BootPartitions
			}
			if device, err = d.create(wanted.Size); err != nil {
				return nil, fmt.Errorf("making a loop device for %s: %w", wanted.Name, err)
			}
			d.devices[wanted.ID] = device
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

func (d *disks) create(size rack.Bytes) (*os.File, error) {
	backing, err := os.OpenFile(d.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	if err := backing.Truncate(int64(size)); err != nil {
		return nil, err
	}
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

func (d *disks) keepOnly(existing []rack.Disk) {
	for id, device := range d.devices {
		if !slices.ContainsFunc(existing, func(e rack.Disk) bool { return e.ID == id }) {
			_ = device.Close()
			delete(d.devices, id)
		}
	}
}
