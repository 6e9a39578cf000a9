package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
)

// The parser's own message could quote a secret.
var errTalosSyntax = errors.New("the machine config is not valid YAML, or has a value of the wrong type")

// talosSettings is what the documents of a machine config come to.
type talosSettings struct {
	hostname, endpoint, token string
	ca                        []byte
	external                  bool
	kubelet                   kubeletv1beta1.KubeletConfiguration
	kubeletArgs               talosArgs
	// ephemeralDisk is the disk selector of the volume that holds the kubelet's directory.
	ephemeralDisk string
}

type talosArgs map[string]flagValues

func (a talosArgs) flags() (flags []string) {
	for _, name := range slices.Sorted(maps.Keys(a)) {
		for _, value := range a[name] {
			flags = append(flags, name+"="+value)
		}
	}
	return flags
}

type talosMain struct {
	Machine struct {
		Type    string `json:"type"`
		Network struct {
			Hostname string `json:"hostname"`
		} `json:"network"`
		Kubelet *struct {
			ExtraArgs   talosArgs                           `json:"extraArgs"`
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
}

// talosDocument has the fields of the documents beside the main one.
type talosDocument struct {
	// KubeletConfig.
	ExtraArgs talosArgs                           `json:"extraArgs"`
	Config    kubeletv1beta1.KubeletConfiguration `json:"config"`
	// KubeClusterConfig.
	Endpoint string `json:"endpoint"`
	// KubeAPIServerCAConfig.
	AcceptedCAs []string `json:"acceptedCAs"`
	// VolumeConfig.
	Provisioning struct {
		DiskSelector struct {
			Match string `json:"match"`
		} `json:"diskSelector"`
	} `json:"provisioning"`
}

func parseTalos(text string) (*talosSettings, error) {
	documents, err := splitTalos(text)
	if err != nil {
		return nil, err
	}
	var main talosMain
	if raw, found := documents["v1alpha1"]; found && yaml.Unmarshal(raw, &main) != nil {
		return nil, errTalosSyntax
	}
	c := &talosSettings{
		hostname: main.Machine.Network.Hostname, endpoint: main.Cluster.ControlPlane.Endpoint, token: main.Cluster.Token,
		ca: main.Cluster.CA.Certificate, external: main.Cluster.ExternalCloudProvider.Enabled,
	}
	if kubelet := main.Machine.Kubelet; kubelet != nil {
		c.kubelet, c.kubeletArgs = kubelet.ExtraConfig, kubelet.ExtraArgs
	}
	if err := c.overlay(documents, main); err != nil {
		return nil, err
	}
	if main.Machine.Type != "worker" || len(c.ca) == 0 {
		return nil, errors.New("a worker needs a v1alpha1 machine config with type worker, and the cluster's CA")
	}
	return c, nil
}

// overlay reads the documents of their own. Talos refuses a setting that is in the main document too.
func (c *talosSettings) overlay(documents map[string]json.RawMessage, main talosMain) error {
	for _, own := range []struct {
		key    string
		inMain bool
		apply  func(talosDocument)
	}{
		{"KubeletConfig", main.Machine.Kubelet != nil, func(d talosDocument) { c.kubelet, c.kubeletArgs = d.Config, d.ExtraArgs }},
		{"KubeClusterConfig", c.endpoint != "", func(d talosDocument) { c.endpoint = d.Endpoint }},
		{"KubeAPIServerCAConfig", len(c.ca) > 0, func(d talosDocument) { c.ca = []byte(strings.Join(d.AcceptedCAs, "\n")) }},
		{"VolumeConfig EPHEMERAL", false, func(d talosDocument) { c.ephemeralDisk = d.Provisioning.DiskSelector.Match }},
	} {
		raw, found := documents[own.key]
		if !found {
			continue
		}
		if own.inMain {
			return fmt.Errorf("what the %s sets is also set in the v1alpha1 document", own.key)
		}
		var document talosDocument
		if yaml.Unmarshal(raw, &document) != nil {
			return errTalosSyntax
		}
		own.apply(document)
	}
	return nil
}

// splitTalos returns the main document under its version, and each other under its kind and name.
func splitTalos(text string) (map[string]json.RawMessage, error) {
	documents := map[string]json.RawMessage{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var raw json.RawMessage
		var header struct{ Version, Kind, Name string }
		switch err := decoder.Decode(&raw); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil || len(raw) > 0 && json.Unmarshal(raw, &header) != nil:
			return nil, errTalosSyntax
		}
		key := header.Version
		if header.Kind != "" {
			key = strings.TrimSpace(header.Kind + " " + header.Name)
		}
		if _, repeated := documents[key]; repeated && key != "" {
			return nil, fmt.Errorf("the document %s is there twice", key)
		}
		documents[key] = raw
	}
}
