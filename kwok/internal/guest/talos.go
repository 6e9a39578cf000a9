package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// talosDocument has the fields of a machine config and of a VolumeConfig.
type talosDocument struct {
	Version string `json:"version"`
	Machine struct {
		Type    string `json:"type"`
		Network struct {
			Hostname string `json:"hostname"`
		} `json:"network"`
		Kubelet struct {
			ExtraArgs   map[string]string                   `json:"extraArgs"`
			ExtraConfig kubeletv1beta1.KubeletConfiguration `json:"extraConfig"`
		} `json:"kubelet"`
	} `json:"machine"`
	Cluster struct {
		Token        string `json:"token"`
		ControlPlane struct {
			Endpoint string `json:"endpoint"`
		} `json:"controlPlane"`
		CA struct {
			Certificate []byte `json:"crt"`
		} `json:"ca"`
		ExternalCloudProvider struct {
			Enabled bool `json:"enabled"`
		} `json:"externalCloudProvider"`
	} `json:"cluster"`

	Kind         string `json:"kind"`
	Name         string `json:"name"`
	Provisioning struct {
		DiskSelector struct {
			Match string `json:"match"`
		} `json:"diskSelector"`
	} `json:"provisioning"`
}

var (
	machineKey = regexp.MustCompile(`(?m)^machine:`)
	diskSerial = regexp.MustCompile(`^disk\.serial == ["'](.*)["']$`)
)

// isTalos goes by the user data, since a simulated image holds no operating system.
func isTalos(userData string) bool {
	return !strings.HasPrefix(userData, "#cloud-config") && !strings.HasPrefix(userData, "#!") && !isMIME(userData) &&
		machineKey.MatchString(userData)
}

func readTalos(instance rack.Instance) (*joinRequest, error) {
	config, ephemeral, err := talosDocuments(instance.UserData)
	if err != nil {
		return nil, fmt.Errorf("talos: %w", err)
	}
	kubelet := &kubeletConfig{
		KubeletConfiguration: config.Machine.Kubelet.ExtraConfig,
		name:                 cmp.Or(config.Machine.Network.Hostname, instance.Hostname),
		external:             config.Cluster.ExternalCloudProvider.Enabled,
	}
	if serial := diskSerial.FindStringSubmatch(ephemeral.Provisioning.DiskSelector.Match); serial != nil {
		var found bool
		if kubelet.disk, found = diskWithSerial(instance, serial[1]); !found {
			return nil, errors.New("talos: no disk matches the selector of the EPHEMERAL volume")
		}
	}
	if err := kubelet.setFlags(flagList(config.Machine.Kubelet.ExtraArgs)); err != nil {
		return nil, fmt.Errorf("kubelet: %w", err)
	}
	return &joinRequest{
		program: "talos", server: config.Cluster.ControlPlane.Endpoint, ca: config.Cluster.CA.Certificate,
		token: config.Cluster.Token, group: "system:bootstrappers:nodes", kubelet: kubelet,
	}, nil
}

func talosDocuments(text string) (config, ephemeral talosDocument, err error) {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text))
	for {
		var document talosDocument
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return config, ephemeral, errors.New("the machine config is not valid YAML, or has a value of the wrong type")
		}
		if document.Version == "v1alpha1" {
			config = document
		} else if document.Kind == "VolumeConfig" && document.Name == "EPHEMERAL" {
			ephemeral = document
		}
	}
	if config.Machine.Type != "worker" || len(config.Cluster.CA.Certificate) == 0 {
		return config, ephemeral, errors.New("a worker needs a v1alpha1 machine config with type worker and cluster.ca.crt")
	}
	return config, ephemeral, nil
}
