package bootstrap

import (
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// talosVolume is a VolumeConfig or a UserVolumeConfig document.
type talosVolume struct {
	APIVersion   string `json:"apiVersion"`
	Kind         string `json:"kind"`
	Name         string `json:"name"`
	Provisioning struct {
		DiskSelector struct {
			Match string `json:"match"`
		} `json:"diskSelector"`
		MinSize string `json:"minSize"`
		Grow    bool   `json:"grow"`
	} `json:"provisioning"`
	Filesystem struct {
		Type string `json:"type"`
	} `json:"filesystem,omitzero"`
}

var talosMountPath = regexp.MustCompile(`^/var/mnt/([A-Za-z0-9-]{1,34})$`)

func newTalosVolume(d disk, existing []*yaml.Node) (*yaml.Node, error) {
	volume := talosVolume{APIVersion: "v1alpha1", Kind: "VolumeConfig", Name: "EPHEMERAL"}
	if d.prefilled {
		return nil, invalid(ReasonInvalidSettings, "Talos mounts only blank data disks, and %s is made from an image or a snapshot", d.Name)
	}
	if d.KubeletStorage && d.MountPath != kubeletDiskPath {
		return nil, invalid(ReasonInvalidSettings, "on Talos, the data disk %s cannot have both kubeletStorage and a mountPath", d.Name)
	}
	if !d.KubeletStorage {
		path := talosMountPath.FindStringSubmatch(d.MountPath)
		if path == nil {
			return nil, invalid(ReasonInvalidSettings, "Talos mounts data disks only at /var/mnt/NAME, not at %q", d.MountPath)
		}
		volume.Kind, volume.Name, volume.Filesystem.Type = "UserVolumeConfig", path[1], d.Filesystem
	}
	for _, document := range existing {
		if lookup(document, "kind").Value == volume.Kind && lookup(document, "name").Value == volume.Name {
			return nil, invalid(ReasonInvalidSettings, "both a data disk and the Talos machine config define the volume %s", volume.Name)
		}
	}
	volume.Provisioning.DiskSelector.Match = fmt.Sprintf("disk.serial == %q", d.Serial)
	volume.Provisioning.MinSize, volume.Provisioning.Grow = "512MiB", true
	return yamlNode(volume)
}
