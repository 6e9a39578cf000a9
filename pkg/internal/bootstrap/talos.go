package bootstrap

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// talosPatch is what we change in a worker's machine config.
type talosPatch struct {
	Machine struct {
		Kubelet struct {
			ClusterDNS  []string          `json:"clusterDNS,omitempty"`
			ExtraArgs   map[string]string `json:"extraArgs"`
			ExtraConfig talosKubelet      `json:"extraConfig"`
		} `json:"kubelet"`
	} `json:"machine"`
	Cluster struct {
		Token        string `json:"token"`
		ControlPlane struct {
			Endpoint string `json:"endpoint,omitempty"`
		} `json:"controlPlane"`
		CA struct {
			Certificate []byte `json:"crt,omitempty"`
		} `json:"ca"`
	} `json:"cluster"`
}

type talosKubelet struct {
	v1alpha1.Kubelet
	// Talos's own nodeTaints are applied after registration, which a worker is not allowed to do.
	RegisterWithTaints []corev1.Taint `json:"registerWithTaints"`
}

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

// renderTalos patches the user's worker config. Talos has no shell with which to read its
// meta-data, so the cloud controller manager sets the provider ID.
func renderTalos(j join) ([]byte, error) {
	if len(j.userData) > 0 || len(j.sshKeys) > 0 {
		return nil, invalid(ReasonInvalidSettings, "Talos has no cloud-init and no SSH: remove the user data and the SSH keys")
	}
	documents, err := yamlDocuments(cleanText(j.base))
	if err != nil {
		return nil, invalid(ReasonInvalidUserData, "the Talos machine config %v", err)
	}
	config, err := talosWorker(documents, j)
	if err != nil {
		return nil, err
	}
	patch, err := yamlNode(newTalosPatch(j, lookup(config, "machine", "kubelet", "extraArgs", "node-labels").Value))
	if err != nil {
		return nil, err
	}
	if len(j.kubelet.ClusterDNS) > 0 {
		lookup(config, "machine", "kubelet", "clusterDNS").Content = nil
	}
	overlay(config, patch)
	for _, d := range j.disks {
		volume, err := newTalosVolume(d, documents)
		if err != nil {
			return nil, err
		}
		documents = append(documents, volume)
	}
	for _, document := range documents {
		// The comments that talosctl writes would take most of the rack's limit.
		dropComments(document)
	}
	return writeDocuments(documents)
}

// talosWorker finds the machine config among the documents, and checks that many nodes can share it.
func talosWorker(documents []*yaml.Node, j join) (*yaml.Node, error) {
	index := slices.IndexFunc(documents, func(d *yaml.Node) bool { return lookup(d, "version").Value == "v1alpha1" })
	if index < 0 {
		return nil, invalid(ReasonInvalidUserData, "the Talos machine config has no document with version: v1alpha1")
	}
	config := documents[index]
	var problem string
	switch {
	case lookup(config, "machine", "type").Value != "worker":
		problem = "must have machine.type: worker; a control plane's config holds the cluster's keys"
	case j.endpoint == "" && lookup(config, "cluster", "controlPlane", "endpoint").Value == "":
		problem = "has no cluster.controlPlane.endpoint"
	case len(j.ca) == 0 && lookup(config, "cluster", "ca", "crt").Value == "":
		problem = "has no cluster.ca.crt"
	case lookup(config, "machine", "network", "hostname").Value != "" ||
		slices.ContainsFunc(documents, func(d *yaml.Node) bool { return lookup(d, "hostname").Value != "" }):
		problem = "sets a host name, which every node would then share"
	case len(lookup(config, "machine", "kubelet", "extraArgs", "node-labels").Content) > 0:
		problem = "must give the kubelet's node-labels as one comma-separated string"
	default:
		return config, nil
	}
	return nil, invalid(ReasonInvalidUserData, "the Talos machine config %s", problem)
}

func newTalosPatch(j join, ownLabels string) talosPatch {
	var patch talosPatch
	kubelet := &patch.Machine.Kubelet
	kubelet.ExtraArgs = map[string]string{
		"cloud-provider": "external",
		// Of a repeated label the kubelet takes the last.
		"node-labels": strings.TrimPrefix(ownLabels+","+strings.Join(j.labelList(), ","), ","),
	}
	kubelet.ExtraConfig = talosKubelet{Kubelet: j.kubelet, RegisterWithTaints: j.taints}
	kubelet.ClusterDNS, kubelet.ExtraConfig.ClusterDNS = j.kubelet.ClusterDNS, nil
	patch.Cluster.Token = j.token
	patch.Cluster.ControlPlane.Endpoint = j.endpoint
	patch.Cluster.CA.Certificate = j.ca
	return patch
}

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
