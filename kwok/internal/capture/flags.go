package capture

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
)

// controller is the provider or the CCM.
type controller struct {
	// container is its name in the chart's Deployment, and key that of its flags in a scenario.
	container, key string
	// kept are the flags that change what it decides. Others name ports and files of the cluster, or may hold a secret.
	kept []string
	// missed are those that matter too, but cannot be carried over.
	missed []string
}

var (
	provider = controller{"karpenter-provider-oxide", "providerArgs", []string{
		"feature-gates", "max-instance-size", "quota-reserve", "max-concurrent-launches", "launch-timeout", "start-timeout", "join-timeout",
		"replace-dead-after", "replace-stuck-after", "replace-data-node-after", "hold-returned-node-for", "gc-grace-period", "gc-report-only",
		"handover-timeout", "batch-max-duration", "batch-idle-duration", "preference-policy", "min-values-policy", "ignore-dra-requests", "oxide-qps", "oxide-burst",
	}, []string{"instance-types-file-path"}}
	ccm = controller{"oxide-cloud-controller-manager", "ccmArgs", []string{
		"firewall-mode", "internal-ip-pools", "borrowable-floating-ips", "reserved-ports", "node-port-range", "port-placeholders", "proxy-namespaces",
		"stop-failed-holders", "private-address", "default-address-type", "cluster-name", "gc-grace-period", "gc-report-only", "oxide-qps", "oxide-burst",
	}, nil}
)

// args returns the flags that a run needs to behave as the cluster does, and notes on those that it will lack.
func (c controller) args(all []appsv1.Deployment) (args, notes []string) {
	var running *appsv1.Deployment
	for i, d := range all {
		// A release that was scaled to zero for a move must not hide the one that runs.
		if d.Spec.Template.Spec.Containers[0].Name == c.container && (running == nil || d.Status.Replicas > running.Status.Replicas) {
			running = &all[i]
		}
	}
	if running == nil {
		return nil, []string{fmt.Sprintf("The cluster has no Deployment of %s. If you give it flags, add them to %s.", c.container, c.key)}
	}
	container := running.Spec.Template.Spec.Containers[0]
	given := slices.Concat(container.Command, container.Args)
	for i, arg := range given {
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !hasValue && i+1 < len(given) && !strings.HasPrefix(given[i+1], "-") {
			arg += "=" + given[i+1]
		}
		switch {
		case !strings.HasPrefix(arg, "-"):
		case strings.EqualFold(arg, "--firewall-mode=None"):
			notes = append(notes, "The cluster's firewall rules are written by hand, and left out. A run lets the CCM write them, unless the rack file has openPorts.")
		case slices.Contains(c.missed, name), slices.Contains(c.kept, name) && strings.Contains(arg, "$("):
			notes = append(notes, fmt.Sprintf("--%s of %s refers to something in its pod. Add your own to %s.", name, c.container, c.key))
		case slices.Contains(c.kept, name):
			args = append(args, arg)
		}
	}
	for _, variable := range container.Env {
		if name := strings.ReplaceAll(strings.ToLower(variable.Name), "_", "-"); slices.Contains(c.kept, name) || slices.Contains(c.missed, name) {
			notes = append(notes, fmt.Sprintf("%s has the variable %s, and variables are left out. Add --%s to %s.", c.container, variable.Name, name, c.key))
		}
	}
	return args, notes
}
