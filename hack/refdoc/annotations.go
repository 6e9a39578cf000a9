package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"strings"
)

func writeAnnotations(p *page) error {
	rows, err := annotationRows("annotations.go")
	proxyRows, proxyErr := annotationRows("proxy_annotations.go")
	if err := errors.Join(err, proxyErr); err != nil {
		return err
	}
	p.text("# Service annotations")
	p.text("These go on a Service of type LoadBalancer. The first five choose the address: use one of them, or `spec.loadBalancerIP`.\n" +
		"An empty value counts as unset. A wrong one gives a Warning Event and changes nothing. [Load balancers](../load-balancers.md) has examples.")
	p.table(rows, "Annotation", "Meaning")
	p.text("## The proxy")
	p.text("Any of these puts HAProxy between the address and the pods. [The proxy](../proxy.md) has examples.")
	p.table(proxyRows, "Annotation", "Meaning")
	return nil
}

func annotationRows(file string) ([][]string, error) {
	constants, err := nodesOf[*ast.ValueSpec]("pkg/internal/servicespec/" + file)
	if err != nil {
		return nil, err
	}
	var rows [][]string
	for _, constant := range constants {
		if constant.Type == nil || types.ExprString(constant.Type) != "Annotation" {
			continue
		}
		name := constant.Names[0].Name
		meaning, found := strings.CutPrefix(constant.Doc.Text(), name+" ")
		if !found {
			return nil, fmt.Errorf("%s needs a comment that begins with its name", name)
		}
		meaning = strings.TrimPrefix(strings.TrimPrefix(meaning, "is "), "are ")
		rows = append(rows, []string{code(stringOf(constant.Values[0])), strings.ToUpper(meaning[:1]) + meaning[1:]})
	}
	return rows, nil
}
