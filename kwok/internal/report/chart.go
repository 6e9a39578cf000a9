package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The plot area, in the units of the page's SVG viewBox.
const (
	plotLeft, plotRight = 46.0, 548.0
	plotTop, plotBottom = 24.0, 190.0
	offScale            = -10.0

	badgeWidth   = 15
	holderColors = 6
)

// tick is a labelled position on an axis.
type tick struct {
	At    float64
	Label string
}

// stepTick has its number in a badge, which moves aside if an earlier step's is in the way.
type stepTick struct {
	tick
	Badge float64
	Title string
}

type timeAxis struct {
	end   Seconds
	Ticks []tick
	Steps []stepTick
}

func (a timeAxis) x(at Seconds) float64 {
	return round(plotLeft + (plotRight-plotLeft)*float64(at/a.end))
}

func newTimeAxis(r *Report) timeAxis {
	const maxTicks = 7
	axis := timeAxis{end: max(r.Duration, 1)}
	interval := Seconds(math.Ceil(float64(axis.end)/maxTicks/3600) * 3600)
	for _, shorter := range []Seconds{1800, 600, 300, 120, 60, 30, 15, 10, 5, 2, 1} {
		if shorter*maxTicks >= axis.end {
			interval = shorter
		}
	}
	for at := Seconds(0); at <= axis.end; at += interval {
		axis.Ticks = append(axis.Ticks, tick{At: axis.x(at), Label: fmt.Sprintf("%d:%02d", int(at)/60, int(at)%60)})
	}
	free := 0.0
	for i, step := range r.Steps {
		at := axis.x(step.At)
		axis.Steps = append(axis.Steps, stepTick{tick{at, fmt.Sprint(i + 1)}, max(at, free), step.Text})
		free = max(at, free) + badgeWidth
	}
	return axis
}

type series struct {
	// Style is a class in the page's style sheet.
	Label, Style string
	Path         string
	values       []float64
}

type chart struct {
	Title  string
	Time   timeAxis
	Grid   []tick
	Series []series
}

// plotter draws a report's samples and addresses along one time axis.
type plotter struct {
	*Report
	axis timeAxis
}

func (p plotter) plot(title string, all ...series) chart {
	step, top := scaleFor(all)
	y := func(value float64) float64 { return round(max(offScale, plotBottom-(plotBottom-plotTop)*value/top)) }
	c := chart{Title: title, Time: p.axis}
	for value := 0.0; value <= top; value += step {
		c.Grid = append(c.Grid, tick{At: y(value), Label: number(value)})
	}
	for _, s := range all {
		if s.Style != "area" && !slices.ContainsFunc(s.values, func(value float64) bool { return value != 0 }) {
			continue
		}
		if len(s.values) > 0 && slices.Max(s.values) > top {
			s.Label += fmt.Sprintf(" (up to %s, off the scale)", number(slices.Max(s.values)))
		}
		var path strings.Builder
		for i, value := range s.values {
			if i == 0 {
				fmt.Fprintf(&path, "M%v %v", plotLeft, y(value))
			} else if value != s.values[i-1] {
				fmt.Fprintf(&path, "H%vV%v", p.axis.x(p.Samples[i].At), y(value))
			}
		}
		s.Path = fmt.Sprintf("%sH%v", &path, plotRight)
		c.Series = append(c.Series, s)
	}
	return c
}

// scaleFor returns a round grid step and the top of the scale. A limit far above the data is left off it.
func scaleFor(all []series) (step, top float64) {
	const maxLines, farAbove = 5, 3
	data := 1.0
	var limits []float64
	for _, s := range all {
		if s.Style == "limit" {
			limits = append(limits, s.values...)
		} else {
			data = slices.Max(append([]float64{data}, s.values...))
		}
	}
	highest := data
	for _, limit := range limits {
		if limit <= data*farAbove {
			highest = max(highest, limit)
		}
	}
	for magnitude := 1.0; ; magnitude *= 10 {
		for _, factor := range []float64{1, 2, 5} {
			if step = factor * magnitude; step*maxLines >= highest {
				return step, math.Ceil(highest/step) * step
			}
		}
	}
}

type lane struct {
	Address
	Bars []bar
}

// bar is a span, placed in percent of the run.
type bar struct {
	Span
	Left, Width float64
	Style       string
}

func (p plotter) holders() []lane {
	var lanes []lane
	var holders []string
	for _, address := range p.Addresses {
		l := lane{Address: address}
		for i, span := range address.Spans {
			b := p.downBar(span)
			if span.Holder != "" {
				if !slices.Contains(holders, span.Holder) {
					holders = append(holders, span.Holder)
				}
				b.Style = fmt.Sprint("holder", slices.Index(holders, span.Holder)%holderColors)
			} else if i == 0 {
				b.Style = "unserved"
			}
			l.Bars = append(l.Bars, b)
		}
		lanes = append(lanes, l)
	}
	return lanes
}

type downLane struct {
	Downtime
	Bars []bar
}

func (p plotter) downLanes(all []Downtime) []downLane {
	lanes := make([]downLane, len(all))
	for i, d := range all {
		lanes[i].Downtime = d
		for _, outage := range d.Outages {
			lanes[i].Bars = append(lanes[i].Bars, p.downBar(Span{From: outage.From, To: outage.To}))
		}
	}
	return lanes
}

func (p plotter) downBar(span Span) bar {
	return bar{span, round(float64(span.From / p.axis.end * 100)), round(float64((span.To - span.From) / p.axis.end * 100)), "down"}
}

func round(value float64) float64 { return math.Round(value*100) / 100 }
