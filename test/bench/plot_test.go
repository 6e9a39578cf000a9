//go:build bench

package bench

import (
	"fmt"
	"math"
	"strings"
)

// The size of a panel's axes, and the room around them.
const plotWidth, plotHeight, plotMargin = 320, 220, 60

// plot draws time and memory against nodes for both providers, as SVG. The runs are in order of size.
func plot(runs []run) string {
	const panelWidth = plotWidth + 2*plotMargin
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", 2*panelWidth, plotHeight+2*plotMargin-20)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	panel(&svg, plotMargin, "Seconds from 0 nodes and back", runs, run.seconds)
	panel(&svg, plotMargin+panelWidth, "Provider's peak memory, MiB", runs, func(r run) float64 { return r.ProviderMiB })
	return svg.String() + "</svg>\n"
}

func panel(svg *strings.Builder, left int, title string, runs []run, value func(run) float64) {
	mostNodes, highest := 1.0, 1.0
	for _, r := range runs {
		mostNodes, highest = max(mostNodes, float64(r.Nodes)), max(highest, value(r))
	}
	xStep, xEnd := ticks(mostNodes)
	yStep, yEnd := ticks(highest)
	x := func(nodes float64) float64 { return plotWidth * nodes / xEnd }
	y := func(v float64) float64 { return plotHeight * (1 - v/yEnd) }
	text := func(x, y float64, anchor, colour, text string) {
		fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, text)
	}

	fmt.Fprintf(svg, `<g transform="translate(%d 45)">`+"\n", left)
	text(0, -20, "start", "black", title)
	text(plotWidth/2, plotHeight+40, "middle", "#555", "Nodes")
	for v := 0.0; v <= yEnd; v += yStep {
		fmt.Fprintf(svg, `<path d="M0 %.0fh%d" stroke="#ddd"/>`+"\n", y(v), plotWidth)
		text(-8, y(v)+4, "end", "#555", fmt.Sprint(v))
	}
	for nodes := 0.0; nodes <= xEnd; nodes += xStep {
		text(x(nodes), plotHeight+20, "middle", "#555", fmt.Sprint(nodes))
	}
	for i, line := range []struct{ provider, label, colour, dashes string }{
		{oxideProvider.name, "Oxide", "#0072b2", "none"}, {kwokProvider.name, "KWOK (dashed)", "#d55e00", "6 3"},
	} {
		var points []string
		for _, r := range runs {
			if r.Provider == line.provider {
				points = append(points, fmt.Sprintf("%.0f,%.0f", x(float64(r.Nodes)), y(value(r))))
				fmt.Fprintf(svg, `<circle cx="%.0f" cy="%.0f" r="3" fill="%s"/>`+"\n", x(float64(r.Nodes)), y(value(r)), line.colour)
			}
		}
		fmt.Fprintf(svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`+"\n", strings.Join(points, " "), line.colour, line.dashes)
		text(plotWidth, float64(plotHeight-26+16*i), "end", line.colour, line.label)
	}
	svg.WriteString("</g>\n")
}

// ticks returns a round step that reaches a value in at most five, and where the last one ends.
func ticks(most float64) (step, end float64) {
	power := math.Pow(10, math.Floor(math.Log10(most/5)))
	for _, multiple := range []float64{1, 2, 5, 10} {
		if step = multiple * power; 5*step >= most {
			break
		}
	}
	return step, step * math.Ceil(most/step)
}
