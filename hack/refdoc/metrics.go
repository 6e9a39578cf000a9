package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

const bothPrograms = "both programs"

func writeMetrics(p *page) error {
	rows := map[string][][]string{}
	err := filepath.WalkDir("pkg", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		found, err := metricRows(path)
		rows[exporter(path)] = append(rows[exporter(path)], found...)
		return err
	})
	p.text("# Metrics")
	p.text("The provider also exports Karpenter's `karpenter_` metrics, and the CCM those of Kubernetes' cloud-provider library.\n" +
		"[Monitoring](../monitoring.md) covers scraping, the alerts and the dashboard.")
	for _, program := range []string{bothPrograms, providerName, ccmName} {
		slices.SortFunc(rows[program], slices.Compare)
		p.text("## From " + program)
		p.table(rows[program], "Metric", "Type", "Labels", "Meaning")
	}
	return err
}

func exporter(path string) string {
	switch folders := strings.Split(filepath.ToSlash(path), "/"); {
	case slices.Contains(folders, "oxide"), slices.Contains(folders, "inventory"), slices.Contains(folders, "clone"):
		return bothPrograms
	case slices.Contains(folders, "loadbalancer"), slices.Contains(folders, "ccm"):
		return ccmName
	}
	return providerName
}

// metricRows finds calls such as NewCounterVec(prometheus.CounterOpts{…}, []string{…}).
func metricRows(path string) ([][]string, error) {
	calls, err := nodesOf[*ast.CallExpr](path)
	if err != nil {
		return nil, err
	}
	var rows [][]string
	for _, call := range calls {
		kind, fields := metricOptions(call)
		if kind == "" {
			continue
		}
		labels, literal := metricLabels(call)
		if fields["Name"] == "" || fields["Help"] == "" || !literal {
			return nil, fmt.Errorf("%s: a metric's name, help and labels must be literals", path)
		}
		rows = append(rows, []string{code(fields["Name"]), kind, strings.Join(labels, ", "), fields["Help"]})
	}
	return rows, nil
}

var metricKinds = map[string]string{
	"prometheus.CounterOpts":   "counter",
	"prometheus.GaugeOpts":     "gauge",
	"prometheus.HistogramOpts": "histogram",
}

func metricOptions(call *ast.CallExpr) (kind string, fields map[string]string) {
	if len(call.Args) == 0 {
		return "", nil
	}
	options, ok := call.Args[0].(*ast.CompositeLit)
	if !ok {
		return "", nil
	}
	fields = map[string]string{}
	for _, element := range options.Elts {
		if field, ok := element.(*ast.KeyValueExpr); ok {
			fields[types.ExprString(field.Key)] = stringOf(field.Value)
		}
	}
	return metricKinds[types.ExprString(options.Type)], fields
}

func metricLabels(call *ast.CallExpr) (labels []string, literal bool) {
	if !strings.HasSuffix(types.ExprString(call.Fun), "Vec") {
		return nil, true
	}
	list, ok := call.Args[1].(*ast.CompositeLit)
	if !ok {
		return nil, false
	}
	for _, label := range list.Elts {
		labels = append(labels, code(stringOf(label)))
	}
	return labels, !slices.Contains(labels, "")
}
