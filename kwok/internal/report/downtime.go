package report

import "slices"

// Downtime is when a node was down, or a workload had lost some of its pods.
type Downtime struct {
	Name    string   `json:"name"`
	Longest Seconds  `json:"longestDownSeconds"`
	Total   Seconds  `json:"totalDownSeconds"`
	Outcome Outcome  `json:"outcome"`
	Outages []Outage `json:"outages"`
}

// Outcome is how the last outage ended.
type Outcome string

// The ends of an outage.
const (
	Recovered Outcome = "recovered"
	Removed   Outcome = "removed"
	StillDown Outcome = "down"
)

// Outage is one stretch of downtime. FewestUp and Wanted count a workload's pods; for a node they are 0 and 1.
type Outage struct {
	From     Seconds `json:"fromSeconds"`
	To       Seconds `json:"toSeconds"`
	FewestUp int     `json:"fewestUp"`
	Wanted   int     `json:"wanted"`
}

// Summed fills in Longest and Total.
func (d Downtime) Summed() Downtime {
	d.Longest, d.Total = 0, 0
	for _, outage := range d.Outages {
		length := Span{From: outage.From, To: outage.To}.Length()
		d.Longest, d.Total = max(d.Longest, length), Span{To: d.Total + length}.Length()
	}
	return d
}

// Worst is the outage with the fewest pods up.
func (d Downtime) Worst() Outage {
	return slices.MinFunc(d.Outages, func(a, b Outage) int { return a.FewestUp - b.FewestUp })
}

// Disk is a data disk that is not scratch, and what became of it.
type Disk struct {
	Name   string  `json:"name"`
	Node   string  `json:"node"`
	Fate   Fate    `json:"fate"`
	LostAt Seconds `json:"lostAtSeconds,omitzero"`
	Cause  string  `json:"cause,omitempty"`
}

// Fate is where a data disk is at the end.
type Fate string

// A kept disk has outlived its node. A deleted one is a volume's, and has gone by its reclaim policy.
const (
	DiskAttached Fate = "attached"
	DiskKept     Fate = "kept"
	DiskLost     Fate = "lost"
	DiskDeleted  Fate = "deleted"
)

// Disks is the data disks of a run.
type Disks []Disk

// With returns those that met a fate.
func (all Disks) With(fate Fate) Disks {
	return slices.DeleteFunc(slices.Clone(all), func(d Disk) bool { return d.Fate != fate })
}
