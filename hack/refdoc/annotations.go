package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"strings"
)

func writeAnnotations(p *page) error {
	constants, err := nodesOf[*ast.ValueSpec]("pkg/internal/servicespec/annotations.go")
	if err != nil {
		return err
	}
	var rows [][]string
	for _, constant := range constants {
		if constant.Type == nil || types.ExprString(constant.Type) != "Annotation" {
			continue
		}
		name := constant.Names[0].Name
		meaning, found := strings.CutPrefix(constant.Doc.Text(), name+" ")
		if !found {
			return fmt.Errorf("%s needs a comment that begins with its name", name)
		}
		meaning = strings.TrimPrefix(meaning, "is ")
		rows = append(rows, []string{code(stringOf(constant.Values[0])), strings.ToUpper(meaning[:1]) + meaning[1:]})
	}
	p.text("# Service annotations")
	p.text("These go on a Service of type LoadBalancer. The first five choose the address: use one of them, or `spec.loadBalancerIP`.\n" +
		"An empty value counts as unset. A wrong one gives a Warning Event and changes nothing. [Load balancers](../load-balancers.md) has examples.")
	p.table(rows, "Annotation", "Meaning")
	return nil
}
