package report

import (
	_ "embed"
	"html/template"
	"io"
	"strings"
)

//go:embed page.html.tmpl
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"number": number, "join": strings.Join, "outcomes": outcomes}).Parse(pageSource))

// WriteHTML writes one page that loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	p := plotter{r, newTimeAxis(r)}
	return page.Execute(w, struct {
		*Report
		Charts                   []chart
		Holders                  []lane
		NodeLanes, WorkloadLanes []downLane
	}{r, p.charts(), p.holders(), p.downLanes(r.NodesDown), p.downLanes(r.WorkloadsDown)})
}

func (p plotter) charts() []chart {
	of := func(label, style string, value func(Sample) float64) series {
		values := make([]float64, len(p.Samples))
		for i, sample := range p.Samples {
			values[i] = value(sample)
		}
		return series{Label: label, Style: style, values: values}
	}
	count := func(label, style string, value func(Sample) int) series {
		return of(label, style, func(s Sample) float64 { return float64(value(s)) })
	}
	quota := func(title string, usage func(Sample) Usage) chart {
		return p.plot(title,
			of("used", "area", func(s Sample) float64 { return usage(s).Used }),
			of("requested by pods", "second", func(s Sample) float64 { return usage(s).Requested }),
			of("quota, less other tenants", "limit", func(s Sample) float64 { return max(0, usage(s).Quota-usage(s).Others) }))
	}
	return []chart{
		p.plot("Pods",
			count("running", "area", func(s Sample) int { return s.PodsRunning }),
			count("waiting", "bad", func(s Sample) int { return s.PodsWaiting })),
		p.plot("Nodes",
			count("ready", "area", func(s Sample) int { return s.NodesReady }),
			count("not ready", "bad", func(s Sample) int { return s.Nodes - s.NodesReady }),
			count("outdated", "second", func(s Sample) int { return s.NodesOutdated })),
		quota("vCPUs", func(s Sample) Usage { return s.CPUs }),
		quota("Memory, GiB", func(s Sample) Usage { return s.Memory }),
		quota("Storage, GiB", func(s Sample) Usage { return s.Storage }),
		p.plot("Rack API calls a second",
			p.rate(count("all", "area", func(s Sample) int { return s.Requests })),
			p.rate(count("writes", "second", func(s Sample) int { return s.Writes })),
			p.rate(count("refused or failed", "bad", func(s Sample) int { return s.FailedRequests }))),
	}
}

// rate turns a running total into its rise a second until the next sample.
func (p plotter) rate(total series) series {
	rates := make([]float64, len(total.values))
	for i := 1; i < len(rates); i++ {
		rates[i-1] = (total.values[i] - total.values[i-1]) / max(1, float64(p.Samples[i].At-p.Samples[i-1].At))
	}
	total.values = rates
	return total
}
