package bootstrap

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// talosConfig says where a machine config keeps what we change. Talos 1.14 moved most of that from the
// main document to documents of its own, and refuses a config that has a setting in both places.
type talosConfig struct {
	documents                              []*yaml.Node
	main, kubelet, kubeletConfig, endpoint place
	// ca is base64 in the main document, and a list of PEM in its own.
	ca place
}

type talosKubelet struct {
	v1alpha1.Kubelet
	// Talos's own nodeTaints are applied after registration, which a worker is not allowed to do.
	RegisterWithTaints []corev1.Taint `json:"registerWithTaints"`
}

// renderTalos patches the user's worker config. Talos has no shell with which to read its
// meta-data, so the cloud controller manager sets the provider ID.
func renderTalos(j join) ([]byte, error) {
	if len(j.userData) > 0 || len(j.sshKeys) > 0 {
		return nil, invalid(ReasonInvalidSettings, "Talos has no cloud-init and no SSH: remove the user data and the SSH keys")
	}
	config, err := readTalosConfig(j)
	if err != nil {
		return nil, invalid(ReasonInvalidUserData, "the Talos machine config %v", err)
	}
	if err := errors.Join(config.patchKubelet(j), config.patchCluster(j)); err != nil {
		return nil, err
	}
	documents := config.documents
	for _, d := range j.disks {
		if documents, err = withTalosVolume(documents, d); err != nil {
			return nil, err
		}
	}
	for _, document := range documents {
		// The comments that talosctl writes would take most of the rack's limit.
		dropComments(document)
	}
	return writeDocuments(documents)
}

func readTalosConfig(j join) (c talosConfig, err error) {
	if c.documents, err = yamlDocuments(cleanText(j.base)); err != nil {
		return c, err
	}
	var found bool
	if c.main, found = c.document("version", "v1alpha1"); !found {
		return c, errors.New("has no document with version: v1alpha1")
	}
	c.kubelet, c.kubeletConfig = c.main.at("machine", "kubelet"), c.main.at("machine", "kubelet", "extraConfig")
	c.endpoint, c.ca = c.main.at("cluster", "controlPlane", "endpoint"), c.main.at("cluster", "ca", "crt")
	if own, found := c.document("kind", "KubeletConfig"); found {
		c.kubelet, c.kubeletConfig = own, own.at("config")
	}
	if own, found := c.document("kind", "KubeClusterConfig"); found {
		c.endpoint = own.at("endpoint")
	}
	if own, found := c.document("kind", "KubeAPIServerCAConfig"); found {
		c.ca = own.at("acceptedCAs")
	}
	return c, c.check(j)
}

func (c talosConfig) document(key, value string) (place, bool) {
	for _, document := range c.documents {
		if lookup(document, key).Value == value {
			return place{document: document}, true
		}
	}
	return place{}, false
}

// check makes sure that many nodes can share the config, and that it does not undo our patch.
func (c talosConfig) check(j join) error {
	arguments := c.kubelet.at("extraArgs")
	switch {
	case c.main.at("machine", "type").node().Value != "worker":
		return errors.New("must have machine.type: worker; a control plane's config holds the cluster's keys")
	case j.endpoint == "" && c.endpoint.isEmpty():
		return fmt.Errorf("has no %s", c.endpoint)
	case len(j.ca) == 0 && c.ca.isEmpty():
		return fmt.Errorf("has no %s", c.ca)
	case !c.main.at("machine", "network", "hostname").isEmpty() || !arguments.at("hostname-override").isEmpty() ||
		slices.ContainsFunc(c.documents, func(d *yaml.Node) bool { return lookup(d, "hostname").Value != "" }):
		return errors.New("sets a host name, which every node would then share")
	case len(arguments.at("node-labels").node().Content) > 0:
		return errors.New("must give the kubelet's node-labels as one comma-separated string")
	}
	// A kubelet's flags outrank its configuration, which is where our settings go.
	for _, flag := range append(kubeletFlags(j.kubelet), "register-with-taints") {
		if name, _, _ := strings.Cut(flag, "="); !arguments.at(name).isEmpty() {
			return fmt.Errorf("gives the kubelet the argument %s, which would override the NodePool or spec.kubelet: set it there instead", name)
		}
	}
	return nil
}

func (c talosConfig) patchKubelet(j join) error {
	// A Node that has a taint twice is refused.
	own := c.kubeletConfig.at("registerWithTaints").node()
	own.Content = slices.DeleteFunc(own.Content, func(entry *yaml.Node) bool {
		taint := corev1.Taint{Key: lookup(entry, "key").Value, Effect: corev1.TaintEffect(lookup(entry, "effect").Value)}
		return slices.ContainsFunc(j.taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	})
	settings := talosKubelet{Kubelet: j.kubelet, RegisterWithTaints: j.taints}
	settings.ClusterDNS = nil
	var dnsErr error
	if len(j.kubelet.ClusterDNS) > 0 {
		dnsErr = c.kubelet.at("clusterDNS").set(j.kubelet.ClusterDNS)
	}
	// Of a repeated label the kubelet takes the last.
	labels := c.kubelet.at("extraArgs", "node-labels")
	return errors.Join(
		dnsErr,
		labels.set(strings.TrimPrefix(labels.node().Value+","+strings.Join(j.labelList(), ","), ",")),
		c.kubelet.at("extraArgs", "cloud-provider").set("external"),
		c.kubeletConfig.merge(settings),
	)
}

func (c talosConfig) patchCluster(j join) error {
	errs := []error{c.main.at("cluster", "token").set(j.token)}
	if j.endpoint != "" {
		errs = append(errs, c.endpoint.set(j.endpoint))
	}
	switch {
	case len(j.ca) == 0:
	case c.ca.document == c.main.document:
		errs = append(errs, c.ca.set(j.ca))
	default:
		errs = append(errs, c.ca.set([]string{string(j.ca)}))
	}
	return errors.Join(errs...)
}
