package convert

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// disk is a boot disk or a data disk. Its size is text, as it may be a variable.
type disk struct {
	Name           string            `json:"name,omitempty"`
	Size           string            `json:"size"`
	Type           v1alpha1.DiskType `json:"type,omitempty"`
	KubeletStorage bool              `json:"kubeletStorage,omitempty"`
}

const (
	maxDiskGiB   = 1023
	maxDataDisks = 11
	// leastRoomGiB is what a boot disk needs beyond its image, for the node to pull anything.
	leastRoomGiB = 8
	// localDiskSize stands in for the instance store, whose size came with the instance type.
	localDiskSize = "100Gi"
)

var (
	rootDevices = []string{"/dev/xvda", "/dev/sda1", "/dev/sda"}
	diskName    = regexp.MustCompile(`^[a-z][a-z0-9]{0,31}$`)
)

// diskPlan gathers a NodeClass's disks, and what there is to say of them.
type diskPlan struct {
	o      *object
	target Target
	boot   disk
	data   []disk
}

func convertDisks(o *object, target Target, bottlerocket bool) error {
	spec := o.get("spec")
	p := diskPlan{o: o, target: target, boot: disk{Size: target.NodeClass.BootDisk.Size.String()}}
	if spec.get("instanceStorePolicy").text() != "" {
		p.data = append(p.data, disk{"instance-store", localDiskSize, v1alpha1.DiskLocal, true})
		p.say(warning("The instance store becomes a Local disk of " + localDiskSize + ". Set the size that your pods need."))
	}
	p.setBootSize(spec.get("ephemeralStorage", "size").text())
	mappings := spec.get("blockDeviceMappings").items()
	// Bottlerocket keeps its system on the first device and containers on the second, which its users flag as the root.
	root := slices.IndexFunc(mappings, func(m field) bool { return m.get("rootVolume").isTrue() })
	for i, mapping := range mappings {
		device := mapping.get("deviceName").text()
		forKubelet := i == root || root < 0 && bottlerocket && device == "/dev/xvdb"
		switch {
		case slices.Contains(rootDevices, device) || forKubelet && (device == "" || len(mappings) == 1):
			p.setBootSize(mapping.get("ebs", "volumeSize").text())
		default:
			p.addDataDisk(mapping, path.Base(device), forKubelet)
		}
	}
	r := note("Sizes are in whole Gi. Volume types, IOPS, throughput and encryption settings have no equivalent.")
	if len(mappings) == 0 {
		r = note("Room for the image, container images and logs.")
	}
	if err := supply(o, "bootDisk", p.boot, r, "blockDeviceMappings", "ephemeralStorage"); err != nil || len(p.data) == 0 {
		o.drop(spec, note("No instance store."), spec.get("instanceStorePolicy"))
		return err
	}
	r = note("A disk is mounted only if it has mountPath or kubeletStorage. A dead node is waited for, unless its other disks are marked scratch.")
	return supply(o, "dataDisks", p.data, r, "instanceStorePolicy")
}

func (p *diskPlan) say(r remark) { p.o.comment(p.o.get("spec"), r) }

func (p *diskPlan) setBootSize(text string) {
	switch size, gib := p.size(text); {
	case size == "":
	case gib > 0 && gib < p.target.ImageGiB+leastRoomGiB:
		p.say(note(fmt.Sprintf("A root volume of %s leaves no room beside the image, so the boot disk has %s.", text, p.boot.Size)))
	default:
		p.boot.Size = size
	}
}

func (p *diskPlan) addDataDisk(mapping field, name string, forKubelet bool) {
	if !diskName.MatchString(name) || slices.ContainsFunc(p.data, func(d disk) bool { return d.Name == name }) {
		name = fmt.Sprint("data-", len(p.data)+1)
	}
	size, _ := p.size(mapping.get("ebs", "volumeSize").text())
	switch {
	case size == "":
		p.say(warning("The volume " + name + " has no size that can be read, and is left out."))
		return
	case len(p.data) == maxDataDisks:
		p.say(warning(fmt.Sprintf("A node has at most %d data disks, so %s is left out.", maxDataDisks, name)))
		return
	case mapping.get("ebs", "snapshotID").exists():
		p.say(warning("The disk " + name + " is blank. To fill it, bring the snapshot to the project and name it under snapshot."))
	}
	if keep := mapping.get("ebs", "deleteOnTermination"); keep.exists() && !keep.isTrue() {
		p.say(warning("The disk " + name + " is deleted with its node: there is no deleteOnTermination."))
	}
	taken := slices.ContainsFunc(p.data, func(d disk) bool { return d.KubeletStorage })
	p.data = append(p.data, disk{Name: name, Size: size, KubeletStorage: forKubelet && !taken})
}

// size rounds up to whole GiB. A variable is passed on, with a gib of zero.
func (p *diskPlan) size(text string) (size string, gib int64) {
	if hasVariable(text) {
		return text, 0
	}
	q, err := yamldoc.ParseQuantity(strings.TrimSpace(text))
	if err != nil || q.Sign() <= 0 {
		return "", 0
	}
	if gib = maxDiskGiB; q.CmpInt64(maxDiskGiB*oxide.GiB) > 0 {
		p.say(warning(fmt.Sprintf("A volume of %s is cut to %dGi, the most for a disk that is not Local.", text, maxDiskGiB)))
	} else {
		gib = divideUp(q.Value(), oxide.GiB)
	}
	return fmt.Sprintf("%dGi", gib), gib
}
