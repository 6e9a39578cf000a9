package ownership

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// Names are derived from the owner, so that a repeated create collides with the first instead of
// doubling it. Changing them would break that for launches in flight during an upgrade.

const (
	maxNameLength = 63
	serialLength  = 20
)

// InstanceName is the name and host name of a NodeClaim's instance, and so the name of its Node.
func (m Mark) InstanceName() string { return m.UniqueName(m.Name) }

// BootDiskName is the name of a NodeClaim's boot disk.
func (m Mark) BootDiskName() string { return m.diskName("boot") }

// DataDiskName is the name of a NodeClaim's data disk, counted from 0.
func (m Mark) DataDiskName(index int) string { return m.diskName("data" + strconv.Itoa(index)) }

// VolumeDiskName is the name of a PersistentVolumeClaim's disk.
func (m Mark) VolumeDiskName() string { return m.diskName("vol") }

// SnapshotName is the name of a snapshot that is taken at a time, unless a person gives one.
func (m Mark) SnapshotName(taken time.Time) string {
	return fit(m.Name, "-"+m.digest()+taken.UTC().Format("-20060102-150405"))
}

// diskName leads with what differs, because the guest sees only the first 20 bytes.
func (m Mark) diskName(role string) string {
	return fit(role+"-"+m.digest()+"-"+m.Name, "")
}

// DiskSerial is the serial number under which a guest sees a disk.
func DiskSerial(diskName string) string { return diskName[:min(len(diskName), serialLength)] }

// GroupName is the name of one of a NodePool's managed anti-affinity groups. The suffix tells them apart.
func (m Mark) GroupName(suffix string) string { return fit(m.Name, "-"+m.digest()+"-"+suffix) }

// UniqueName turns stem into a valid rack name that no other owner, in any cluster, arrives at.
func (m Mark) UniqueName(stem string) string { return fit(stem, "-"+m.digest()) }

func (m Mark) digest() string {
	sum := sha256.Sum256([]byte(m.Cluster + "/" + string(m.UID)))
	return hex.EncodeToString(sum[:4])
}

// fit bends stem to the API's rules for names, and shortens it to leave room for suffix.
func fit(stem, suffix string) string {
	stem = strings.Map(func(r rune) rune {
		if (r >= 'a' && r <= 'z') || (r >= '0' && r <= '9') {
			return r
		}
		return '-'
	}, strings.ToLower(stem))
	if stem == "" || stem[0] < 'a' {
		stem = "k" + stem
	}
	return strings.TrimRight(stem[:min(len(stem), maxNameLength-len(suffix))], "-") + suffix
}
