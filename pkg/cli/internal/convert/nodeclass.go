package convert

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// noEquivalent says what takes the place of an EC2NodeClass's fields, where something does.
var noEquivalent = map[string]remark{
	"role":                             note("No equivalent: an instance has no cloud identity."),
	"instanceProfile":                  note("No equivalent: an instance has no cloud identity."),
	"tags":                             note("No equivalent: the rack has no tags."),
	"metadataOptions":                  note("No equivalent: the rack has no metadata service."),
	"securityGroupSelectorTerms":       note("No equivalent: the VPC's firewall rules apply to every node in it."),
	"placementGroupSelector":           note("No equivalent: nodes are spread over sleds as sledSpread says."),
	"capacityReservationSelectorTerms": note("No equivalent: the silo's quota is the only reservation."),
}

// convertedFields are those of an EC2NodeClass that something below takes care of.
var convertedFields = []string{
	"amiSelectorTerms", "amiFamily", "subnetSelectorTerms", "associatePublicIPAddress",
	"blockDeviceMappings", "instanceStorePolicy", "ephemeralStorage", "kubelet", "userData",
}

func convertNodeClass(o *object, target Target) error {
	spec := o.get("spec")
	if !spec.is(yaml.MappingNode) {
		return errors.New("it has no spec")
	}
	o.get("apiVersion").setText(v1alpha1.GroupVersion.String())
	o.get("kind").setText(v1alpha1.Kind)
	for _, f := range spec.fields() {
		if r, explained := noEquivalent[f.name()]; explained {
			o.drop(spec, r, f)
		} else if !slices.Contains(convertedFields, f.name()) {
			o.drop(spec, note("No equivalent."), f)
		}
	}
	image := strings.ToLower(spec.get("amiFamily").text())
	for _, term := range spec.get("amiSelectorTerms").items() {
		image += term.get("alias").text()
	}
	ours := target.NodeClass
	convertKubelet(o, spec.get("kubelet"))
	convertUserData(o, spec, ours.Bootstrap.Family)
	return errors.Join(
		supply(o, "imageSelectorTerms", ours.ImageSelectorTerms, note(target.WhyImage), "amiSelectorTerms"),
		supply(o, "subnetSelectorTerms", ours.SubnetSelectorTerms, note(target.WhySubnet), "subnetSelectorTerms"),
		supply(o, "bootstrap", ours.Bootstrap, note(target.WhyFamily), "amiFamily"),
		convertDisks(o, target, strings.Contains(image, "bottlerocket")),
		convertNetwork(o, ours.Network),
	)
}

// supply adds a field to a NodeClass's spec, in the place of those that it replaces.
func supply(o *object, key string, value any, r remark, replaced ...string) error {
	node, err := nodeOf(value)
	if err != nil {
		return err
	}
	spec, added := o.get("spec"), field{scalar(key), node}
	was := slices.DeleteFunc(spec.fields(), func(f field) bool { return !slices.Contains(replaced, f.name()) })
	o.comment(added, r, was...)
	if len(was) == 0 {
		spec.value.Content = append(spec.value.Content, added.key, added.value)
		return nil
	}
	spec.replace(was[0], added)
	for _, f := range was[1:] {
		spec.replace(f)
	}
	return nil
}

func convertNetwork(o *object, network v1alpha1.Network) error {
	const key = "associatePublicIPAddress"
	spec := o.get("spec")
	switch {
	case spec.get(key).isTrue() && network.Has(corev1.IPv4Protocol):
		network.EphemeralIPs = append(slices.Clone(network.EphemeralIPs), v1alpha1.EphemeralIP{Family: corev1.IPv4Protocol})
		return supply(o, "network", network, note("Each node gets an address from the silo's default pool."), key)
	case len(network.IPFamilies) > 0:
		return supply(o, "network", network, note("As the cluster's nodes have it."), key)
	}
	o.drop(spec, note("A node has no external address unless network.ephemeralIPs asks for one."), spec.get(key))
	return nil
}

func convertKubelet(o *object, kubelet field) {
	var known []string
	for f := range reflect.TypeFor[v1alpha1.Kubelet]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		known = append(known, name)
	}
	const expression = "The kubelet's settings take no expressions here, so the default holds."
	for _, setting := range kubelet.fields() {
		switch name := setting.name(); {
		case !slices.Contains(known, name):
			o.drop(kubelet, warning("The NodeClass has no kubelet."+name+". Set it in the image."), setting)
		case name == "clusterDNS":
			o.drop(kubelet, warning("kubelet.clusterDNS was the old cluster's. Put it back only if this one has DNS at that address."), setting)
		case name == "maxPods":
			if _, isCount := parseCount(setting.text()); isCount {
				setting.value.Style, setting.value.Tag = 0, "!!int"
			} else if !hasVariable(setting.text()) {
				o.drop(kubelet, warning(expression), setting)
			}
		case name == "kubeReserved" || name == "systemReserved":
			for _, amount := range setting.fields() {
				if _, err := yamldoc.ParseQuantity(amount.text()); err != nil && !hasVariable(amount.text()) {
					o.drop(setting, warning(expression), amount)
				}
			}
		}
	}
}
