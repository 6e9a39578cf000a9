package realguest

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, file *os.File, offset int64, text string) {
	t.Helper()
	_, err := file.WriteAt([]byte(text), offset)
	must(t, err)
	must(t, file.Sync())
}

func expect(t *testing.T, file *os.File, offset int64, want string) {
	t.Helper()
	got, err := io.ReadAll(io.NewSectionReader(file, offset, int64(len(want))))
	if must(t, err); string(got) != want {
		t.Errorf("at %d there is %q, want %q", offset, got, want)
	}
}

func emptyRack() rack.State { return rack.State{} }

func TestASnapshotKeepsItsMomentAndOutlivesItsDisk(t *testing.T) {
	const far = int64(500 * rack.GiB)
	d := newDisks(t.TempDir())
	defer d.keepOnly(emptyRack)
	disk, err := d.content("disk")
	must(t, err)
	write(t, disk, 0, "first")
	write(t, disk, far, "last")
	d.keepOnly(func() rack.State {
		must(t, d.copy("disk", "snapshot"))
		write(t, disk, 0, "later")
		return rack.State{}
	})
	must(t, d.copy("snapshot", "restored"))
	d.keepOnly(func() rack.State { return rack.State{Disks: []rack.Disk{{ID: "restored"}}} })
	if len(d.contents) != 1 {
		t.Fatalf("there is content for %v", d.contents)
	}
	expect(t, d.contents["restored"], 0, "first\x00")
	expect(t, d.contents["restored"], far, "last")
	var stat unix.Stat_t
	if must(t, unix.Fstat(int(d.contents["restored"].Fd()), &stat)); stat.Blocks*512 > 16<<20 {
		t.Errorf("the copy takes %d blocks", stat.Blocks)
	}
}

func TestAGuestGetsADiskWithItsContentOnceItIsReleased(t *testing.T) {
	if unix.Access("/dev/loop-control", unix.W_OK) != nil {
		t.Skip("loop devices need root")
	}
	d := newDisks(t.TempDir())
	defer d.keepOnly(emptyRack)
	volume := rack.Disk{ID: "volume", Size: rack.GiB}
	device, err := d.device(volume)
	must(t, err)
	write(t, device, 4096, "synced")
	must(t, d.copy("volume", "snapshot"))
	must(t, d.copy("snapshot", "larger"))
	larger, err := d.device(rack.Disk{ID: "larger", Size: 2 * rack.GiB})
	must(t, err)
	expect(t, larger, 4096, "synced")
	expect(t, larger, int64(2*rack.GiB)-1, "\x00")

	// A mount holds its device in the same way.
	holder, err := os.OpenFile(device.Name(), os.O_RDWR|unix.O_EXCL, 0)
	must(t, err)
	go func() {
		defer holder.Close()
		_, _ = holder.WriteAt([]byte("parting"), 0) // The test reads it back.
		_ = holder.Sync()
	}()
	_, err = d.attachedTo(rack.Instance{Disks: []rack.Disk{{ID: "boot", Size: 4 * rack.GiB}, volume}})
	must(t, err)
	expect(t, d.contents["volume"], 0, "parting")
}
