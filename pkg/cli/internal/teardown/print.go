package teardown

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// Summary counts items by kind, as in "1 Service, 3 instances".
func Summary(items []Item) string {
	var counts []string
	for _, kind := range kinds {
		if n := len(only(items, kind)); n > 0 {
			counts = append(counts, output.Count(n, string(kind)))
		}
	}
	if len(counts) == 0 {
		return "nothing"
	}
	return strings.Join(counts, ", ")
}

// Print lists what goes and what stays.
func (p Plan) Print(page *output.Page) {
	page.Linef("Cluster %s, in project %s at %s", p.ClusterID, p.Project, p.Host)
	page.Heading("To delete: " + Summary(p.Delete))
	printItems(page, p.Delete, func(item Item) []string { return []string{item.Detail, item.Owner} })
	if len(p.Stay) > 0 {
		page.Heading("To stay: " + Summary(p.Stay))
		printItems(page, p.Stay, func(item Item) []string { return []string{item.Detail, item.Reason} })
	}
	if loss := p.DataLoss(); loss != "" {
		page.Linef("\n%s", page.Styled(output.Red, loss))
	}
	if loss := volumeData(p.Delete); loss != "" {
		page.Linef("\n%s", page.Styled(output.Red, "This deletes "+loss+" and all the data there, whatever the reclaim policy."))
	}
	page.Linef("")
}

// Print says how the teardown ended. The plan has been shown before.
func (r Result) Print(page *output.Page) {
	switch r.Outcome {
	case Planned:
		page.Linef("This was a dry run: nothing was deleted.")
		return
	case Done:
		page.Linef("%s Nothing of cluster %s is left to delete in project %s.", page.Styled(output.Green, "Done."), r.ClusterID, r.Project)
		if kept := only(r.Stay, Disk); len(kept) > 0 {
			page.Linef("Still kept: %s. Delete each with `oxide disk delete`, or all with --delete-kept-disks.", output.Count(len(kept), "disk"))
		}
		if left := volumeData(r.Stay); left != "" {
			page.Linef("Left on the rack: %s. The list above says why.", left)
		}
		return
	case TimedOut:
		page.Heading("Timed out. Still there:")
	case Blocked:
		page.Heading("Blocked. Still there:")
	case Interrupted:
		page.Linef("Stopped waiting for %s. What was deleted goes on being removed; run the same command again to finish.", Summary(r.Remaining))
		return
	}
	printItems(page, r.Remaining, func(item Item) []string { return []string{item.Reason} })
	if r.LastError != "" {
		page.Linef("\nThe last try failed: %s", output.Plain(r.LastError))
	}
	page.Linef("\nRun the same command again to go on.")
}

func printItems(page *output.Page, items []Item, more func(Item) []string) {
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = append([]string{string(item.Kind), item.Name}, more(item)...)
	}
	page.Table(rows)
}

// ProgressTo writes a line whenever what remains has changed, and now and then when it has not.
// Below it goes each reason to wait, once.
func ProgressTo(w io.Writer, plan Plan) func(time.Duration, []Item) {
	const width, heartbeat = 20, 30 * time.Second
	var (
		last   string
		lastAt time.Duration
	)
	said := map[string]bool{}
	return func(elapsed time.Duration, remaining []Item) {
		summary, waits := Summary(remaining), newWaits(remaining, said)
		if summary == last && elapsed-lastAt < heartbeat && len(waits) == 0 {
			return
		}
		last, lastAt = summary, elapsed
		gone := max(len(plan.Delete)-len(remaining), 0)
		fmt.Fprintf(w, "%6s  %s  %s left\n", elapsed.Round(time.Second), output.Bar(width, int64(gone), 0, int64(gone+len(remaining))), summary)
		for _, wait := range waits {
			fmt.Fprintf(w, "%6s  %s\n", "", output.Plain(wait))
		}
	}
}

// newWaits words the first few reasons that have not been said, each for all the items that have it, and notes them.
func newWaits(remaining []Item, said map[string]bool) []string {
	const most = 5
	var waits []string
	for _, item := range remaining {
		key := string(item.Kind) + item.Reason
		if item.Reason == "" || item.follows || said[key] || len(waits) == most {
			continue
		}
		said[key] = true
		var names []string
		for _, other := range only(remaining, item.Kind) {
			if other.Reason == item.Reason {
				names = append(names, other.Name)
			}
		}
		waits = append(waits, fmt.Sprintf("%s %s %s", item.Kind, output.Some(names), item.Reason))
	}
	return waits
}
