package guest

import (
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/interp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const deviceDirectory = "/dev/"

// devices is what /dev holds during one boot: the disks that were attached at its start, and links to them.
type devices map[string]rack.Disk

func deviceName(index int) string { return fmt.Sprintf("%snvme%dn1", deviceDirectory, index) }

func devicesOf(instance rack.Instance) devices {
	found := devices{}
	for i, disk := range instance.Disks {
		found[deviceName(i)] = disk
	}
	return found
}

func serialOf(disk rack.Disk) string { return disk.Name[:min(len(disk.Name), SerialLength)] }

// blockTools stands in for the programs with which a script finds and names disks.
// Each returns false if it is used in a way that is not simulated.
type blockTools struct{ *machine }

func quietFlags(program string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(program, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

func (b blockTools) lsblk(shell interp.HandlerContext, args []string) bool {
	flags := quietFlags("lsblk")
	disksOnly, bare := flags.BoolP("nodeps", "d", false, ""), flags.BoolP("noheadings", "n", false, "")
	paths, columns := flags.BoolP("paths", "p", false, ""), flags.StringP("output", "o", "", "")
	if flags.Parse(args) != nil || flags.NArg() > 0 || !*disksOnly || !*bare || !*paths || *columns != "NAME,SERIAL" {
		return false
	}
	for i, disk := range b.instance.Disks {
		fmt.Fprintln(shell.Stdout, deviceName(i), serialOf(disk))
	}
	return true
}

func (b blockTools) ln(args []string) (simulated bool) {
	flags := quietFlags("ln")
	symbolic := flags.BoolP("symbolic", "s", false, "")
	flags.BoolP("force", "f", false, "")
	flags.BoolP("no-dereference", "n", false, "")
	if flags.Parse(args) != nil || flags.NArg() != 2 || !*symbolic {
		return false
	}
	b.update(func() {
		var disk rack.Disk
		if disk, simulated = b.devices[flags.Arg(0)]; simulated {
			b.devices[path.Clean(flags.Arg(1))] = disk
		}
	})
	return simulated
}

func isDevice(name string) bool { return strings.HasPrefix(path.Clean(name), deviceDirectory) }
