package bootstrap

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// place is a path of mapping keys in a YAML document. It need not exist until it is written.
type place struct {
	document *yaml.Node
	path     []string
}

func (p place) at(keys ...string) place { return place{p.document, slices.Concat(p.path, keys)} }

func (p place) node() *yaml.Node { return lookup(p.document, p.path...) }

func (p place) isEmpty() bool { return p.node().Value == "" && len(p.node().Content) == 0 }

func (p place) String() string { return strings.Join(p.path, ".") }

// set replaces what is there.
func (p place) set(value any) error {
	p.node().Content = nil
	return p.merge(value)
}

// merge lays a value over what is there.
func (p place) merge(value any) error {
	for _, key := range slices.Backward(p.path) {
		value = map[string]any{key: value}
	}
	patch, err := yamlNode(value)
	if err == nil {
		overlay(p.document, patch)
	}
	return err
}
