package report

import (
	_ "embed"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"text/template"
)

// namesShown keeps a terminal readable. The JSON and the page have every name.
const namesShown = 5

//go:embed summary.txt.tmpl
var summarySource string

var summary = template.Must(template.New("summary").Funcs(template.FuncMap{"number": number, "some": some, "longest": longest, "outcomes": outcomes}).Parse(summarySource))

// WriteSummary writes the report for a terminal.
func (r *Report) WriteSummary(w io.Writer) error { return r.writeText(w, "summary") }

// WriteInputs writes only what was assumed and what was skipped, which is known before a run.
func (r *Report) WriteInputs(w io.Writer) error { return r.writeText(w, "inputs") }

func (r *Report) writeText(w io.Writer, name string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if err := summary.ExecuteTemplate(table, name, r); err != nil {
		return err
	}
	return table.Flush()
}

// number writes at most one decimal.
func number(value float64) string { return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) }

func some(names []string) string {
	if len(names) <= namesShown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
}

func longest(all []Downtime) []Downtime { return all[:min(len(all), namesShown)] }

func outcomes(all []Downtime) string {
	counts := map[Outcome]int{}
	for _, d := range all {
		counts[d.Outcome]++
	}
	return fmt.Sprintf("%d recovered, %d removed, %d down at the end", counts[Recovered], counts[Removed], counts[StillDown])
}
