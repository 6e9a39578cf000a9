package guest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

var (
	reservable      = []string{"cpu", "memory", "ephemeral-storage", "pid"}
	evictionSignals = []string{
		"memory.available", "allocatableMemory.available", "pid.available", "nodefs.available", "nodefs.inodesFree",
		"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
	}
)

// validate refuses what a kubelet refuses to start with. Bad names and taints are left to the API server.
func (c *kubeletConfig) validate(instance rack.Instance) error {
	err := errors.Join(
		validateLabels(c.labels),
		validateReserved(c.KubeReserved), validateReserved(c.SystemReserved),
		validateThresholds(c.EvictionHard), validateThresholds(c.EvictionSoft),
	)
	if err != nil {
		return err
	}
	for signal := range c.EvictionSoft {
		if c.EvictionSoftGracePeriod[signal] == "" {
			return fmt.Errorf("the soft eviction threshold %s has no grace period", signal)
		}
	}
	if *c.ImageGCLowThresholdPercent >= *c.ImageGCHighThresholdPercent {
		return errors.New("imageGCLowThresholdPercent must be less than imageGCHighThresholdPercent")
	}
	if c.MaxPods < 0 || c.PodsPerCore < 0 {
		return errors.New("maxPods and podsPerCore must not be negative")
	}
	for name, left := range c.allocatable(c.capacity(instance)) {
		if left.Sign() < 0 {
			return fmt.Errorf("invalid Node Allocatable configuration: more %s is reserved than the node has", name)
		}
	}
	return nil
}

func validateLabels(labels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		domain, _, found := strings.Cut(key, "/")
		restricted := found && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
		if restricted && !kubeletapis.IsKubeletLabel(key) {
			return fmt.Errorf("--node-labels may not set %s: it is in a namespace that is reserved for Kubernetes", key)
		}
	}
	return metav1validation.ValidateLabels(labels, field.NewPath("--node-labels")).ToAggregate()
}

func validateReserved(reserved map[string]string) error {
	for name, value := range reserved {
		if quantity, err := resource.ParseQuantity(value); err != nil || quantity.Sign() < 0 || !slices.Contains(reservable, name) {
			return fmt.Errorf("cannot reserve %q of %q", value, name)
		}
	}
	return nil
}

func validateThresholds(thresholds map[string]string) error {
	for signal, value := range thresholds {
		if _, err := threshold(value, resource.Quantity{}); err != nil || !slices.Contains(evictionSignals, signal) {
			return fmt.Errorf("invalid eviction threshold %s<%s", signal, value)
		}
	}
	return nil
}
