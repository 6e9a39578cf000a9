package status

import (
	"cmp"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
)

// Print leaves out the sections about what is unusual while they are empty.
func (s Status) Print(page *output.Page) {
	if s.RackError == "" {
		page.Linef("Cluster %s, in project %s at %s", s.ClusterID, s.Project, s.Host)
	} else {
		page.Linef("Cluster %s, without the rack's quota, addresses and disks: %s", s.ClusterID, output.Plain(s.RackError))
	}
	s.printAlarms(page)
	s.printQuota(page)
	s.printNodePools(page)

	nodes := [][]string{{"POOL", "SHAPE", "READY", "VCPU", "MEMORY"}}
	for _, g := range s.Nodes {
		nodes = append(nodes, []string{cmp.Or(g.Pool, "(none)"), g.Shape, fmt.Sprintf("%d/%d", g.Ready, g.Nodes), strconv.FormatInt(g.CPUs, 10), output.Size(g.Memory)})
	}
	section(page, "Nodes", nodes)
	s.printRolls(page)

	addresses := [][]string{{"SERVICE", "ADDRESS", "HOLDER", "OWNERSHIP"}}
	for _, a := range s.Addresses {
		addresses = append(addresses, a.row())
	}
	section(page, "Addresses", addresses)
	printProxies(page, s.Proxies)
	printStorage(page, s.Storage, s.now)

	s.printHeld(page)
	s.printKeptDisks(page)

	page.Heading("Pending")
	if len(s.Pending) == 0 {
		page.Linef("  nothing")
	}
	for _, p := range s.Pending {
		entryWithFix(page, subject(p.Kind, p.Names), p.Reason, p.Fix)
	}
}

func (s Status) printQuota(page *output.Page) {
	if s.RackError != "" {
		return
	}
	page.Heading("Quota")
	page.Table([][]string{
		{"", "", output.FirstCell + " OURS", output.SecondCell + " OTHERS", output.EmptyCell + " FREE", "TOTAL"},
		s.Quota.CPUs.row("vCPU", func(n int64) string { return strconv.FormatInt(n, 10) }),
		s.Quota.Memory.row("Memory", output.Size),
		s.Quota.Storage.row("Storage", output.Size),
	})
}

func (s Status) printAlarms(page *output.Page) {
	if !s.Pause.Active && s.Clone == "" && len(s.Breakers) == 0 {
		return
	}
	page.Heading("Halted")
	if s.Pause.Active {
		entry(page, "Pause", "Deletions are "+s.Pause.String())
	}
	if s.Clone != "" {
		entry(page, clone.Reason, s.Clone)
	}
	for _, breaker := range s.Breakers {
		entry(page, breaker.Reason, breaker.Message)
	}
}

func (s Status) printHeld(page *output.Page) {
	if len(s.Held) > 0 {
		page.Heading("Held nodes")
	}
	for _, group := range s.Held {
		title := fmt.Sprintf("%s: %s", subject("Node", group.Names), group.Reason)
		if !group.Until.IsZero() {
			title += " until " + output.When(group.Until, s.now)
		}
		entry(page, title, group.Message)
	}
}

func (s Status) printKeptDisks(page *output.Page) {
	if len(s.KeptDisks) == 0 {
		return
	}
	rows := [][]string{{"DISK", "SIZE", "NODE", "POOL", "AGE", "TO DELETE IT"}}
	for _, disk := range s.KeptDisks {
		age := "-"
		if !disk.Since.IsZero() {
			age = duration.HumanDuration(s.now.Sub(disk.Since))
		}
		rows = append(rows, []string{disk.Name, output.Size(disk.Size), cmp.Or(disk.Node, "-"), cmp.Or(disk.NodePool, "-"), age, disk.DeleteCommand})
	}
	section(page, "Kept disks", rows)
}

func subject(kind string, names []string) string {
	if len(names) == 1 {
		return kind + " " + names[0]
	}
	return output.Count(len(names), kind) + ": " + output.Some(names)
}

func entry(page *output.Page, title, text string) {
	page.Linef("  %s\n    %s", page.Styled(output.Yellow, output.Plain(title)), output.Plain(text))
}

func entryWithFix(page *output.Page, title, text, fix string) {
	entry(page, title, text)
	if fix != "" {
		page.Linef("    %s %s", page.Styled(output.Bold, "Fix:"), output.Plain(fix))
	}
}

func (s Share) row(name string, format func(int64) string) []string {
	const width = 30
	return []string{name, output.Bar(width, s.Ours, s.Others, s.Total), format(s.Ours), format(s.Others), format(s.Free), format(s.Total)}
}

func section(page *output.Page, title string, rows [][]string) {
	page.Heading(title)
	if len(rows) == 1 {
		page.Linef("  none")
		return
	}
	page.Table(rows)
}
