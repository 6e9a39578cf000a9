package guest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	cliflag "k8s.io/component-base/cli/flag"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// kubeletConfig is a kubelet's configuration file with its flags laid over it.
type kubeletConfig struct {
	kubeletv1beta1.KubeletConfiguration
	name   string
	labels map[string]string
	// external is --cloud-provider=external.
	external bool
	// disk is the data disk under the kubelet's directory, or zero for the boot disk.
	disk rack.Disk
}

func fixedConfig(instance rack.Instance) *kubeletConfig {
	config := &kubeletConfig{name: instance.Hostname, labels: instance.Fixed.Labels, external: true}
	for _, taint := range instance.Fixed.Taints {
		config.RegisterWithTaints = append(config.RegisterWithTaints,
			corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return config
}

// setFlags applies name=value pairs. Flags that do not shape a Node are passed over.
func (c *kubeletConfig) setFlags(args []string) error {
	flags := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	flags.StringVar(&c.name, "hostname-override", c.name, "")
	flags.StringVar(&c.ProviderID, "provider-id", c.ProviderID, "")
	flags.Int32Var(&c.MaxPods, "max-pods", c.MaxPods, "")
	flags.Int32Var(&c.PodsPerCore, "pods-per-core", c.PodsPerCore, "")
	flags.Var(cliflag.NewMapStringString(&c.labels), "node-labels", "")
	flags.Var(cliflag.NewMapStringString(&c.KubeReserved), "kube-reserved", "")
	flags.Var(cliflag.NewMapStringString(&c.SystemReserved), "system-reserved", "")
	flags.Var(cliflag.NewLangleSeparatedMapStringString(&c.EvictionHard), "eviction-hard", "")
	flags.Var(cliflag.NewLangleSeparatedMapStringString(&c.EvictionSoft), "eviction-soft", "")
	flags.Var(cliflag.NewMapStringString(&c.EvictionSoftGracePeriod), "eviction-soft-grace-period", "")
	c.ImageGCHighThresholdPercent = flags.Int32("image-gc-high-threshold", ptr.Deref(c.ImageGCHighThresholdPercent, 85), "")
	c.ImageGCLowThresholdPercent = flags.Int32("image-gc-low-threshold", ptr.Deref(c.ImageGCLowThresholdPercent, 80), "")
	flags.Func("register-with-taints", "", c.addTaints)
	flags.Func("cloud-provider", "", c.setCloudProvider)
	for _, arg := range args {
		name, value, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if flags.Lookup(name) == nil {
			continue
		}
		if err := flags.Set(name, value); err != nil {
			return err
		}
	}
	return nil
}

// addImageFlags lays the image's own flags over the others, and adds its labels and taints to theirs.
func (c *kubeletConfig) addImageFlags(image rack.Image) error {
	given := c.labels
	c.labels = map[string]string{}
	err := c.setFlags(strings.Fields(image.KubeletArgs))
	own := c.labels
	c.labels = map[string]string{}
	maps.Copy(c.labels, given)
	maps.Copy(c.labels, own)
	return err
}

// addTaints reads a list of key=value:Effect or key:Effect.
func (c *kubeletConfig) addTaints(list string) error {
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		pair, effect, ok := strings.Cut(text, ":")
		if !ok {
			return fmt.Errorf("invalid taint spec: %s", text)
		}
		key, value, _ := strings.Cut(pair, "=")
		c.RegisterWithTaints = append(c.RegisterWithTaints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return nil
}

func (c *kubeletConfig) setCloudProvider(name string) error {
	if c.external = name == "external"; !c.external && name != "" {
		return fmt.Errorf("unknown cloud provider %q", name)
	}
	return nil
}

func flagList(args map[string]string) (flags []string) {
	for _, name := range slices.Sorted(maps.Keys(args)) {
		flags = append(flags, name+"="+args[name])
	}
	return flags
}
