package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// expect holds the expectations. One that is nil or false is not checked.
type expect struct {
	PodsRunningWithin  *time.Duration `yaml:"podsRunningWithin"`
	MaxPendingPods     *int           `yaml:"maxPendingPods"`
	MaxCPUs            *int           `yaml:"maxCPUs"`
	MaxMemory          *rack.Bytes    `yaml:"maxMemory"`
	MaxNodes           *int           `yaml:"maxNodes"`
	MaxFinalNodes      *int           `yaml:"maxFinalNodes"`
	MaxAddressDowntime *time.Duration `yaml:"maxAddressDowntime"`
	ServicesServed     bool           `yaml:"servicesServed"`
	NodesUpToDate      bool           `yaml:"nodesUpToDate"`
	NodesReady         bool           `yaml:"nodesReady"`
	NoDiskLost         bool           `yaml:"noDiskLost"`
	NothingLeaked      bool           `yaml:"nothingLeaked"`
}

// UnmarshalYAML refuses a key with no value, which would otherwise pass without being checked.
func (e *expect) UnmarshalYAML(node *yaml.Node) error {
	type plain expect
	if err := yamlfile.DecodeNode(node, (*plain)(e)); err != nil {
		return err
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[1].ShortTag() == "!!null" {
			return yamlfile.Errorf(pair[0], "%s has no value", pair[0].Value)
		}
	}
	return nil
}

// orDefault keeps a scenario that expects nothing from passing whatever happens.
func (e expect) orDefault() expect {
	if e == (expect{}) {
		return expect{MaxPendingPods: new(0), ServicesServed: true}
	}
	return e
}

// outcome is what expectations are judged by.
type outcome struct {
	peak, final   report.Figures
	longestWait   time.Duration
	longestWaiter string
	addresses     []report.Address
	disks         report.Disks
	volumes       report.Volumes
	leaks         []string
}

func (e expect) judge(o outcome) []report.Check {
	var checks []report.Check
	add := func(name string, want any, met bool, got string) {
		checks = append(checks, report.Check{Name: name, Want: fmt.Sprint(want), Got: got, Met: met})
	}
	atMost := func(name string, limit *int, got int, when string) {
		if limit != nil {
			add(name, *limit, got <= *limit, fmt.Sprint(got, " ", when))
		}
	}
	if limit := e.PodsRunningWithin; limit != nil {
		met, got := o.podsRanWithin(*limit)
		add("podsRunningWithin", limit, met, got)
	}
	atMost("maxPendingPods", e.MaxPendingPods, o.final.PodsWaiting, "at the end")
	atMost("maxCPUs", e.MaxCPUs, int(o.peak.CPUs.Used), "at the peak")
	if limit, used := e.MaxMemory, rack.Bytes(o.peak.Memory.Used)*rack.GiB; limit != nil {
		add("maxMemory", limit, used <= *limit, used.String()+" at the peak")
	}
	atMost("maxNodes", e.MaxNodes, o.peak.Nodes, "at the peak")
	atMost("maxFinalNodes", e.MaxFinalNodes, o.final.Nodes, "at the end")
	if limit := e.MaxAddressDowntime; limit != nil {
		met, got := o.addressesDownAtMost(*limit)
		add("maxAddressDowntime", limit, met, got)
	}
	if e.ServicesServed {
		met, got := o.addressesServed()
		add("servicesServed", true, met, got)
	}
	if e.NodesUpToDate {
		add("nodesUpToDate", true, o.final.NodesOutdated == 0, fmt.Sprint(o.final.NodesOutdated, " outdated at the end"))
	}
	if e.NodesReady {
		add("nodesReady", true, o.final.NodesReady == o.final.Nodes, fmt.Sprintf("%d of %d instances are ready nodes at the end", o.final.NodesReady, o.final.Nodes))
	}
	if e.NoDiskLost {
		met, got := o.disksSurvived()
		add("noDiskLost", true, met, got)
	}
	if e.NothingLeaked {
		add("nothingLeaked", true, len(o.leaks) == 0, "left on the rack: "+cmp.Or(strings.Join(o.leaks, ", "), "nothing"))
	}
	return checks
}

func (o outcome) disksSurvived() (met bool, got string) {
	all := len(o.disks) + len(o.volumes)
	if all == 0 {
		return false, "no node ever had a data disk that is not scratch"
	}
	lost := len(o.disks.With(report.DiskLost)) + len(o.volumes.With(report.DiskLost))
	return lost == 0, fmt.Sprintf("%d of %d data disks lost", lost, all)
}

func (o outcome) podsRanWithin(limit time.Duration) (met bool, got string) {
	switch {
	case o.final.PodsWaiting > 0:
		return false, fmt.Sprint(o.final.PodsWaiting, " still waiting at the end")
	case o.peak.PodsRunning == 0:
		return false, "there never was a pod"
	case o.longestWaiter == "":
		return true, "no pod had to wait"
	}
	return o.longestWait <= limit, fmt.Sprintf("longest wait %s (%s)", report.ToSeconds(o.longestWait), o.longestWaiter)
}

func (o outcome) addressesServed() (met bool, got string) {
	for _, address := range o.addresses {
		if address.IP == "" {
			return false, address.Label() + " was never served"
		}
		if address.Problem != "" {
			return false, address.Label() + " was down at the end"
		}
	}
	return true, "none was left unserved"
}

func (o outcome) addressesDownAtMost(limit time.Duration) (met bool, got string) {
	if len(o.addresses) == 0 {
		return false, "there never was a LoadBalancer Service"
	}
	if met, got = o.addressesServed(); !met {
		return false, got
	}
	worst := slices.MaxFunc(o.addresses, func(a, b report.Address) int { return cmp.Compare(a.LongestDown, b.LongestDown) })
	if worst.LongestDown == 0 {
		return true, "none was seen down"
	}
	return worst.LongestDown <= report.ToSeconds(limit), fmt.Sprintf("longest %s (%s)", worst.LongestDown, worst.Label())
}
