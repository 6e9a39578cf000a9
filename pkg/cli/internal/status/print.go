package status

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// Print writes the four sections.
func (s Status) Print(page *output.Page) {
	page.Linef("Cluster %s, in project %s at %s", s.ClusterID, s.Project, s.Host)
	page.Heading("Quota")
	page.Table([][]string{
		{"", "", output.FirstCell + " OURS", output.SecondCell + " OTHERS", output.EmptyCell + " FREE", "TOTAL"},
		s.Quota.CPUs.row("vCPU", func(n int64) string { return strconv.FormatInt(n, 10) }),
		s.Quota.Memory.row("Memory", output.Size),
		s.Quota.Storage.row("Storage", output.Size),
	})

	nodes := [][]string{{"POOL", "SHAPE", "READY", "VCPU", "MEMORY"}}
	for _, g := range s.Nodes {
		nodes = append(nodes, []string{cmp.Or(g.Pool, "(none)"), g.Shape, fmt.Sprintf("%d/%d", g.Ready, g.Nodes), strconv.FormatInt(g.CPUs, 10), output.Size(g.Memory)})
	}
	section(page, "Nodes", nodes)

	addresses := [][]string{{"SERVICE", "ADDRESS", "HOLDER", "OWNERSHIP"}}
	for _, a := range s.Addresses {
		addresses = append(addresses, []string{a.Service, a.IP, cmp.Or(a.Holder, "-"), a.Ownership, a.Note})
	}
	section(page, "Addresses", addresses)

	page.Heading("Pending")
	if len(s.Pending) == 0 {
		page.Linef("  nothing")
	}
	for _, p := range s.Pending {
		subject := p.Kind + " " + p.Names[0]
		if len(p.Names) > 1 {
			subject = output.Count(len(p.Names), p.Kind) + ": " + output.Some(p.Names)
		}
		page.Linef("  %s\n    %s", page.Styled(output.Yellow, subject), output.Plain(p.Reason))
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
