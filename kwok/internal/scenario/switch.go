package scenario

import (
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// switchUse follows the four tables of the rack's switch.
type switchUse []report.SwitchTable

func (u *switchUse) record(now rack.Switch) {
	table := func(name string, size, wanted, others int) report.SwitchTable {
		return report.SwitchTable{Name: name, Size: size, Others: others, Peak: wanted - others, Final: wanted - others}
	}
	tables := switchUse{
		table("IPv4 NAT entries", rack.MaxNATEntries, now.Wanted.NATv4, now.Others.NATv4),
		table("IPv6 NAT entries", rack.MaxNATEntries, now.Wanted.NATv6, now.Others.NATv6),
		table("IPv4 routed subnets", rack.MaxAttachedSubnets, now.Wanted.SubnetsV4, now.Others.SubnetsV4),
		table("IPv6 routed subnets", rack.MaxAttachedSubnets, now.Wanted.SubnetsV6, now.Others.SubnetsV6),
	}
	for i, earlier := range *u {
		tables[i].Peak = max(tables[i].Peak, earlier.Peak)
	}
	*u = tables
}

// used leaves out the tables that the cluster never had an entry in.
func (u switchUse) used() []report.SwitchTable {
	return slices.DeleteFunc(slices.Clone(u), func(table report.SwitchTable) bool { return table.Peak == 0 })
}

// overflows fails any run that outgrew a table. Its pods ran only because no guest here needs the network.
func (u switchUse) overflows() []report.Check {
	var checks []report.Check
	for _, table := range u.used() {
		if room := max(table.Size-table.Others, 0); table.Peak > room {
			checks = append(checks, report.Check{
				Name: "switch", Want: fmt.Sprintf("at most %d %s", room, table.Name),
				Got: fmt.Sprintf("%d at the peak; the rack accepts the rest, but they carry no traffic", table.Peak),
			})
		}
	}
	return checks
}
