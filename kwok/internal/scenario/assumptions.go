package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Inputs returns a report that holds only what is known before a run: what is assumed and what is skipped.
func (s *Scenario) Inputs() *report.Report {
	r := &report.Report{Name: s.Name, Description: s.Description, Assumptions: s.rackAssumptions()}
	r.Assumptions = append(r.Assumptions,
		"Pods start and stop at once, use exactly what they request, and finish only if they are given a run time. "+s.classes.assumption(),
		fmt.Sprintf("The cluster has settled after %s without change, or %s while something is unfinished; the run ends after %s at most. "+
			"It is looked at every %s, so anything shorter may go unseen.", s.Settle, max(s.Settle, s.patience()), s.Timeout, pollInterval),
		fmt.Sprintf("The provider runs with %s, and the cloud controller manager with %s. Their times are those of this machine.",
			settings(s.providerArgs()), settings(s.ccmArgs())))
	if s.assumesFirewallMode() {
		r.Assumptions = append(r.Assumptions, "The cloud controller manager opens Services' ports in the firewall, which by default it does not. "+
			"If you write the rules yourself, list their ports in the rack's openPorts.")
	}
	r.Assumptions = append(r.Assumptions, s.sledAssumptions()...)
	if len(s.LocalStorageClasses) > 0 {
		r.Assumptions = append(r.Assumptions, "A volume of the class "+strings.Join(s.LocalStorageClasses, " or ")+" is tied to the node that first uses it.")
	}
	for _, set := range s.manifestSets() {
		r.Assumptions = append(r.Assumptions, set.Notes...)
		for _, skip := range set.Skipped {
			i := slices.IndexFunc(r.Skipped, func(s report.Skipped) bool { return s.Kind == skip.Kind && s.Reason == skip.Reason })
			if i < 0 {
				i, r.Skipped = len(r.Skipped), append(r.Skipped, report.Skipped{Kind: skip.Kind, Reason: skip.Reason})
			}
			r.Skipped[i].Names = append(r.Skipped[i].Names, skip.Name)
		}
	}
	return r
}

func (s *Scenario) sledAssumptions() []string {
	var lost, silent bool
	for _, step := range s.Steps {
		if loss := step.LoseSled; loss != nil {
			lost, silent = lost || !loss.Silent, silent || loss.Silent
		}
		if update := step.UpdateRack; update != nil {
			lost, silent = lost || !update.Silent, silent || update.Silent
		}
	}
	var lines []string
	if l := s.Rack.config.Latency; lost || silent {
		lines = append(lines, fmt.Sprintf("A start may be placed on a sled that is down. It fails after %s, or with a Local disk waits for the sled. "+
			"The rack tries to restart a failed instance every %s, and restarts it at most once in %s.", l.SledTimeout, l.RestartInterval, l.RestartCooldown))
	}
	if lost {
		lines = append(lines, "The rack notices a lost sled at once. A real one may take 30s, which adds to waits and downtime.")
	}
	return lines
}

func (c storageClasses) assumption() string {
	if len(c.disk) == 0 {
		return "Volume claims bind at once and take no quota."
	}
	return "A claim of the class " + strings.Join(c.disk, " or ") + " gets a new disk from the provider, which takes quota. Other claims bind at once and take none."
}

func settings(args []string) string {
	if len(args) == 0 {
		return "its defaults"
	}
	return "its defaults and " + strings.Join(args, " ")
}

// rackAssumptions reads a rack as built, so that defaults are stated too.
func (s *Scenario) rackAssumptions() []string {
	cfg, l := s.Rack.config, s.Rack.config.Latency
	built, err := s.scratchRack()
	if err != nil {
		return []string{err.Error()}
	}
	state := built.State()
	amount := func(r rack.Resources) string {
		return fmt.Sprintf("%d vCPUs, %s of memory and %s of storage", r.CPUs, r.Memory, r.Storage)
	}
	return []string{
		fmt.Sprintf("The quota is %s. Other tenants hold %s, and no room on the sleds.", amount(state.Quota), amount(state.OtherUsage)),
		"Sleds: " + tally(state.Sleds, func(s rack.Sled) string {
			return fmt.Sprintf("%d vCPUs and %s (%s)", s.CPUs, s.Memory, s.CPUPlatform)
		}) + ". An instance goes to any sled that has room.",
		"Fixed nodes: " + tally(state.Instances, shapeOf) + ". They count as nodes, and as vCPUs and memory used.",
		fmt.Sprintf("The rack takes %s to answer, %s to create disks, %s to start and %s to stop an instance. "+
			"A guest takes %s to boot, and its node lease lasts %s.", l.API, l.DiskCreate, l.Start, l.Stop, l.Boot, cfg.NodeLease),
		"Images: " + tally(state.Images, describeImage) + ".",
		"Subnets: " + tally(cfg.Subnets, func(s rack.Subnet) string { return s.Name + " (" + cmp.Or(s.IPv4, "a /19") + ")" }) +
			". IP pools: " + tally(cfg.Pools, describePool) + ". Subnet pools: " + tally(cfg.SubnetPools, describeSubnetPool) + ".",
		fmt.Sprintf("Other tenants hold %d of the switch's %d IPv4 NAT entries. The firewall's own rules open SSH%s.",
			cfg.OtherSwitchEntries.NATv4, rack.MaxNATEntries, strings.Join(append([]string{""}, cfg.OpenPorts...), ", ")),
	}
}

func describeImage(image rack.Image) string {
	switch {
	case image.NeverJoins:
		return fmt.Sprintf("%s (%s, never joins)", image.Name, image.Size)
	case image.MemoryLoss > 0:
		return fmt.Sprintf("%s (%s, loses a further %s of memory)", image.Name, image.Size, image.MemoryLoss)
	}
	return fmt.Sprintf("%s (%s)", image.Name, image.Size)
}

func describePool(pool rack.Pool) string {
	if pool.Size > 0 {
		return fmt.Sprintf("%s (%d addresses)", pool.Name, pool.Size)
	}
	return fmt.Sprintf("%s (%s)", pool.Name, cmp.Or(pool.CIDR, "thousands of addresses"))
}

func describeSubnetPool(pool rack.SubnetPool) string {
	return fmt.Sprintf("%s (%s)", pool.Name, cmp.Or(pool.CIDR, "thousands of addresses"))
}

// tally lists the items' descriptions, with a count before those that repeat.
func tally[T any](items []T, describe func(T) string) string {
	counts := map[string]int{}
	for _, item := range items {
		counts[describe(item)]++
	}
	var parts []string
	for _, c := range largestFirst(counts) {
		if c.Count > 1 {
			c.Name = fmt.Sprintf("%d of %s", c.Count, c.Name)
		}
		parts = append(parts, c.Name)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// allocatables states what the simulated guests offered, since that decides what fits.
func allocatables(nodes []corev1.Node) []string {
	var offers []string
	for _, node := range nodes {
		allocatable := node.Status.Allocatable
		offers = append(offers, fmt.Sprintf("%s has %.2f CPUs, %.1f GiB, %.0f GiB of disk and %s pods",
			node.Labels[corev1.LabelInstanceTypeStable], allocatable.Cpu().AsApproximateFloat64(),
			allocatable.Memory().AsApproximateFloat64()/float64(rack.GiB), allocatable.StorageEphemeral().AsApproximateFloat64()/float64(rack.GiB), allocatable.Pods()))
	}
	if len(offers) == 0 {
		return nil
	}
	slices.Sort(offers)
	return []string{"Room for pods, after the guest's overhead and the kubelet's reservations: " + strings.Join(slices.Compact(offers), "; ") + "."}
}
