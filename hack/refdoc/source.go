package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
)

// nodesOf returns the nodes of one type in a Go file, in order.
func nodesOf[T ast.Node](path string) ([]T, error) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var found []T
	for node := range ast.Preorder(file) {
		if typed, ok := node.(T); ok {
			found = append(found, typed)
		}
	}
	return found, nil
}

// stringOf returns the value of a string literal, and nothing for any other expression.
func stringOf(expression ast.Expr) string {
	literal, ok := expression.(*ast.BasicLit)
	if !ok {
		return ""
	}
	value, _ := strconv.Unquote(literal.Value)
	return value
}
