package rack

import (
	"cmp"
	"net/netip"
	"slices"
)

// The sizes of the switch's tables, in each IP family.
const (
	MaxNATEntries      = 1024
	MaxAttachedSubnets = 512
)

// SwitchEntries counts entries in the four tables of the rack's switch, which all tenants share.
type SwitchEntries struct {
	// An instance that is on a sled has a NAT entry for its SNAT slice and one for each ephemeral or floating IP.
	NATv4 int `json:"natV4" yaml:"natV4"`
	NATv6 int `json:"natV6" yaml:"natV6"`
	// It has a subnet entry for each external subnet.
	SubnetsV4 int `json:"subnetsV4" yaml:"subnetsV4"`
	SubnetsV6 int `json:"subnetsV6" yaml:"subnetsV6"`
}

// Switch is the state of the switch's tables. The API does not know their sizes, so it accepts what does not fit, and
// that carries no traffic (issue 6939 of oxidecomputer/omicron). Here, entries get room in the order of their arrival.
type Switch struct {
	// Wanted counts the entries that there should be, with Others'.
	Wanted SwitchEntries `json:"wanted"`
	Others SwitchEntries `json:"others"`
	// Overflow holds the entries that have no room, oldest first.
	Overflow []SwitchEntry `json:"overflow"`
}

// SwitchEntry sends an instance the traffic for some external addresses.
type SwitchEntry struct {
	// Kind is snat, ephemeral, floating or subnet.
	Kind       string       `json:"kind"`
	Prefix     netip.Prefix `json:"prefix"`
	InstanceID string       `json:"instanceID"`
}

// Drops reports whether traffic between an external address and an instance is lost for want of an entry.
func (s Switch) Drops(ip netip.Addr, instanceID string) bool {
	return slices.ContainsFunc(s.Overflow, func(e SwitchEntry) bool { return e.InstanceID == instanceID && e.Prefix.Contains(ip) })
}

// rackSwitch numbers starts and attachments, as a fake clock cannot order them.
type rackSwitch struct {
	arrivals int
	others   SwitchEntries
}

func (s *rackSwitch) next() int {
	s.arrivals++
	return s.arrivals
}

func (s *rackSwitch) export(instances []*instance) Switch {
	var entries []arrivedEntry
	for _, inst := range instances {
		entries = append(entries, entriesOf(inst)...)
	}
	slices.SortStableFunc(entries, func(a, b arrivedEntry) int { return cmp.Compare(a.arrival, b.arrival) })
	out := Switch{Wanted: s.others, Others: s.others, Overflow: []SwitchEntry{}}
	for _, entry := range entries {
		count, size := out.Wanted.tableFor(entry.SwitchEntry)
		if *count++; *count > size {
			out.Overflow = append(out.Overflow, entry.SwitchEntry)
		}
	}
	return out
}

func (e *SwitchEntries) tableFor(entry SwitchEntry) (count *int, size int) {
	switch v4 := entry.Prefix.Addr().Is4(); {
	case entry.Kind == "subnet" && v4:
		return &e.SubnetsV4, MaxAttachedSubnets
	case entry.Kind == "subnet":
		return &e.SubnetsV6, MaxAttachedSubnets
	case v4:
		return &e.NATv4, MaxNATEntries
	}
	return &e.NATv6, MaxNATEntries
}

type arrivedEntry struct {
	SwitchEntry
	arrival int
}

func entriesOf(inst *instance) []arrivedEntry {
	if inst.sled == nil || inst.blocked != nil || inst.natLost {
		return nil
	}
	var entries []arrivedEntry
	add := func(kind string, prefix netip.Prefix, attached int) {
		entries = append(entries, arrivedEntry{SwitchEntry{kind, prefix, inst.ID}, max(attached, inst.arrival)})
	}
	alone := func(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }
	if inst.snat != nil {
		add("snat", alone(inst.snat.ip), 0)
	}
	for _, e := range inst.ephemeral {
		add("ephemeral", alone(e.ip), 0)
	}
	for _, f := range inst.floating {
		add("floating", alone(f.ip), f.arrival)
	}
	for _, s := range inst.subnets {
		add("subnet", s.prefix, s.arrival)
	}
	return entries
}
