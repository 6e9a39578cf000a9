// Package report holds the outcome of a scenario, and writes it as text, as JSON and as one HTML page.
//
// Users gate their CI on the JSON, so its keys never change. The page is passed around as a build artefact, so it is
// one file that loads nothing: its plots are SVG, drawn here.
package report

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"slices"
	"time"
)

// Report is the outcome of a run. Its JSON form is what --json writes.
type Report struct {
	Name        string  `json:"name"`
	Description string  `json:"description"`
	Passed      bool    `json:"passed"`
	Duration    Seconds `json:"durationSeconds"`
	Checks      []Check `json:"expectations"`
	// Peak holds the highest value of each figure, and Final the figures before anything was torn down.
	Peak        Figures       `json:"peak"`
	Final       Figures       `json:"final"`
	LongestWait Seconds       `json:"longestPodWaitSeconds"`
	Launched    int           `json:"nodesLaunched"`
	Shapes      []Count       `json:"finalNodesByShape"`
	Pending     []Pending     `json:"pendingPods"`
	Addresses   []Address     `json:"addresses"`
	Switch      []SwitchTable `json:"switch"`
	// NodesDown and WorkloadsDown begin with the longest outage.
	NodesDown     []Downtime `json:"nodesDown"`
	WorkloadsDown []Downtime `json:"workloadsDown"`
	DataDisks     Disks      `json:"dataDisks"`
	Volumes       Volumes    `json:"volumes"`
	Requests      []Count    `json:"requestsByOperation"`
	Warnings      []Warning  `json:"warnings"`
	Steps         []Step     `json:"steps"`
	Assumptions   []string   `json:"assumptions"`
	Skipped       []Skipped  `json:"skipped"`
	Samples       []Sample   `json:"samples"`
}

// Seconds is a length of time, or the time since the run began.
type Seconds float64

// ToSeconds rounds to a tenth of a second.
func ToSeconds(d time.Duration) Seconds {
	const tenth = 100 * time.Millisecond
	return Seconds(d.Round(tenth)/tenth) / 10
}

func (s Seconds) String() string {
	return time.Duration(float64(s) * float64(time.Second)).Round(time.Millisecond).String()
}

// Check is an expectation and what came of it.
type Check struct {
	Name string `json:"name"`
	Want string `json:"want"`
	Got  string `json:"got"`
	Met  bool   `json:"met"`
}

// Figures describe the cluster and the rack at one moment.
type Figures struct {
	PodsRunning int `json:"podsRunning"`
	// PodsWaiting counts pods that are pending, on a dead node, or could not be created.
	PodsWaiting int `json:"podsWaiting"`
	Nodes       int `json:"nodes"`
	NodesReady  int `json:"nodesReady"`
	// NodesOutdated counts those that have drifted or are on an image that a step has replaced.
	NodesOutdated int   `json:"nodesOutdated"`
	CPUs          Usage `json:"cpus"`
	Memory        Usage `json:"memoryGiB"`
	Storage       Usage `json:"storageGiB"`
}

// Usage is one resource of the quota.
type Usage struct {
	Quota float64 `json:"quota"`
	// Others is what other tenants hold, and Used what the rack charges for this cluster.
	Others float64 `json:"others"`
	Used   float64 `json:"used"`
	// Requested is the sum of all pods' requests, running or not.
	Requested float64 `json:"requested"`
}

// Sample is the figures at a time, with the number of API requests until then.
type Sample struct {
	At Seconds `json:"atSeconds"`
	Figures
	Requests       int `json:"requests"`
	Writes         int `json:"writes"`
	FailedRequests int `json:"failedRequests"`
}

// Count is how many there are of something.
type Count struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

// Pending is a pod that was not running at the end.
type Pending struct {
	// Pod is namespace/name, or names the workload whose pods could not be created.
	Pod     string   `json:"pod"`
	Reasons []string `json:"reasons"`
}

// Address is what happened to one of a Service's addresses. A shared address is listed for each Service.
type Address struct {
	Service string `json:"service"`
	Family  string `json:"family"`
	// Number counts a Service's addresses of one family, from 1.
	Number    int    `json:"number"`
	SharedKey string `json:"sharedKey,omitempty"`
	// IP is the last address that it had, and Type FloatingIP or Routed. Both are empty if it was never served.
	IP          string  `json:"ip"`
	Type        string  `json:"type"`
	Moves       int     `json:"moves"`
	LongestDown Seconds `json:"longestDownSeconds"`
	// Problem says why it was down at the end.
	Problem string `json:"problem,omitempty"`
	Spans   []Span `json:"spans"`
}

// Label tells the address from the Service's others.
func (a Address) Label() string {
	if a.Number > 1 {
		return fmt.Sprintf("%s #%d", a.Service, a.Number)
	}
	return a.Service
}

// Detail is the IP, with what is particular about it.
func (a Address) Detail() string {
	detail := cmp.Or(a.IP, "never served")
	if a.Type == "Routed" {
		detail += ", routed"
	}
	if a.SharedKey != "" {
		detail += ", shared as " + a.SharedKey
	}
	return detail
}

// SwitchTable is the cluster's use of a table in the rack's switch, which all tenants share.
type SwitchTable struct {
	Name   string `json:"name"`
	Size   int    `json:"size"`
	Others int    `json:"others"`
	Peak   int    `json:"peak"`
	Final  int    `json:"final"`
}

// Span is a time during which a node served an address, or with no holder, during which none did.
type Span struct {
	From   Seconds `json:"fromSeconds"`
	To     Seconds `json:"toSeconds"`
	Holder string  `json:"holder"`
}

// Warning sums up the Warning Events of one reason, with the latest as an example.
type Warning struct {
	Reason  string `json:"reason"`
	Count   int    `json:"count"`
	Object  string `json:"object"`
	Message string `json:"message"`
}

// Step is something that the scenario did.
type Step struct {
	At   Seconds `json:"atSeconds"`
	Text string  `json:"text"`
}

// Skipped lists the objects of a kind that were left out for one reason.
type Skipped struct {
	Kind   string   `json:"kind"`
	Reason string   `json:"reason"`
	Names  []string `json:"names"`
}

// WriteJSON writes all figures.
func (r *Report) WriteJSON(w io.Writer) error {
	// Lists are never null, so that jq can always iterate over them.
	return json.MarshalWrite(w, r, jsontext.WithIndent("  "))
}

// PendingGroup is the pods that are pending for the same reasons.
type PendingGroup struct {
	Pods, Reasons []string
}

// PendingGroups groups the pending pods by their reasons.
func (r *Report) PendingGroups() []PendingGroup {
	var groups []PendingGroup
	for _, pending := range r.Pending {
		i := slices.IndexFunc(groups, func(g PendingGroup) bool { return slices.Equal(g.Reasons, pending.Reasons) })
		if i < 0 {
			i, groups = len(groups), append(groups, PendingGroup{Reasons: pending.Reasons})
		}
		groups[i].Pods = append(groups[i].Pods, pending.Pod)
	}
	return groups
}

// TotalRequests is the number of requests that the rack served.
func (r *Report) TotalRequests() int {
	total := 0
	for _, operation := range r.Requests {
		total += operation.Count
	}
	return total
}

// Length is how long the span lasted.
func (s Span) Length() Seconds {
	return ToSeconds(time.Duration(float64(s.To-s.From) * float64(time.Second)))
}
