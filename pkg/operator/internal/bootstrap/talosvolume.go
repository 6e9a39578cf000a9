package bootstrap

import (
	"fmt"
	"regexp"
	"slices"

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

// withTalosVolume returns the documents with the volume that puts a data disk to use.
//
// The config may have that volume already: Talos 1.14 generates one for EPHEMERAL, to set its mount options. We then set
// only where it lies and that it fills the disk, since Karpenter plans with the disk's size.
func withTalosVolume(documents []*yaml.Node, d disk) ([]*yaml.Node, error) {
	volume, err := newTalosVolume(d)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(documents, func(document *yaml.Node) bool {
		return lookup(document, "kind").Value == volume.Kind && lookup(document, "name").Value == volume.Name
	})
	if i < 0 {
		document, err := yamlNode(volume)
		return append(documents, document), err
	}
	existing := place{document: documents[i]}
	if !existing.at("provisioning", "diskSelector", "match").isEmpty() {
		return nil, invalid(ReasonInvalidSettings, "both the data disk %s and the Talos machine config choose a disk for the volume %s: remove its diskSelector", d.Name, volume.Name)
	}
	if volumeType := existing.at("volumeType").node().Value; volumeType != "" && volumeType != "partition" {
		return nil, invalid(ReasonInvalidSettings, "the data disk %s needs the Talos volume %s to be a partition: remove its volumeType", d.Name, volume.Name)
	}
	existing.at("provisioning").node().Content = nil
	return documents, existing.merge(volume)
}

func newTalosVolume(d disk) (talosVolume, error) {
	volume := talosVolume{APIVersion: "v1alpha1", Kind: "VolumeConfig", Name: "EPHEMERAL"}
	if d.prefilled {
		return volume, invalid(ReasonInvalidSettings, "Talos mounts only blank data disks, and %s is made from an image or a snapshot", d.Name)
	}
	if d.KubeletStorage && d.MountPath != kubeletDiskPath {
		return volume, invalid(ReasonInvalidSettings, "on Talos, the data disk %s cannot have both kubeletStorage and a mountPath", d.Name)
	}
	if !d.KubeletStorage {
		path := talosMountPath.FindStringSubmatch(d.MountPath)
		if path == nil {
			return volume, invalid(ReasonInvalidSettings, "Talos mounts data disks only at /var/mnt/NAME, not at %q", d.MountPath)
		}
		volume.Kind, volume.Name, volume.Filesystem.Type = "UserVolumeConfig", path[1], d.Filesystem
	}
	volume.Provisioning.DiskSelector.Match = fmt.Sprintf("disk.serial == %q", d.Serial)
	volume.Provisioning.MinSize, volume.Provisioning.Grow = "512MiB", true
	return volume, nil
}
