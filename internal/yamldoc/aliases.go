package yamldoc

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// size is that of a tree with its aliases spelled out.
type size struct{ bytes, entries, depth int }

func (s size) plus(other size) size {
	return size{s.bytes + other.bytes, s.entries + other.entries, max(s.depth, other.depth)}
}

// meter measures a tree in one pass, however often its aliases repeat a part.
type meter struct {
	Limits
	anchors map[*yaml.Node]size
}

func (m meter) measure(node *yaml.Node) (size, error) {
	total := size{bytes: len(node.Value), entries: len(node.Content)}
	switch {
	case node.Kind == yaml.AliasNode:
		anchored, complete := m.anchors[node.Alias]
		if !complete {
			return size{}, fmt.Errorf("line %d: the anchor %q contains itself", node.Line, node.Value)
		}
		return anchored, nil
	case node.Kind == yaml.MappingNode:
		if total.entries /= 2; total.entries > m.Keys {
			return size{}, fmt.Errorf("line %d: this mapping has %d keys, and the limit is %d", node.Line, total.entries, m.Keys)
		}
	case total.entries > m.Items:
		return size{}, fmt.Errorf("line %d: this list has %d items, and the limit is %d", node.Line, total.entries, m.Items)
	}
	for _, child := range node.Content {
		measured, err := m.measure(child)
		if err != nil {
			return size{}, err
		}
		total = total.plus(measured)
	}
	total.depth++
	if node.Anchor != "" {
		m.anchors[node] = total
	}
	return total, m.check(node, total)
}

func (m meter) check(node *yaml.Node, s size) error {
	switch {
	case s.depth > maxDepth:
		return fmt.Errorf("line %d: values are nested deeper than the limit of %d", node.Line, maxDepth)
	case s.entries > m.Entries:
		return fmt.Errorf("line %d: with its aliases spelled out, the input is over the limit of %d keys and list items", node.Line, m.Entries)
	case s.bytes > m.Bytes:
		return fmt.Errorf("line %d: with its aliases spelled out, the input is larger than the limit of %d MiB", node.Line, m.Bytes>>20)
	}
	return nil
}

// Expand replaces the aliases and merge keys of a tree that [Reader.Parse] has accepted with copies of what they stand
// for. Any part of it can then be changed or written on its own.
func Expand(node *yaml.Node) {
	if node.Kind == yaml.AliasNode {
		// An anchor comes before its aliases, so it is already expanded.
		alias := *node
		*node = *clone(node.Alias)
		node.HeadComment, node.LineComment, node.FootComment = alias.HeadComment, alias.LineComment, alias.FootComment
		return
	}
	node.Anchor = ""
	for _, child := range node.Content {
		Expand(child)
	}
	if node.Kind == yaml.MappingNode && slices.ContainsFunc(node.Content, isMergeKey) {
		merge(node)
	}
}

func clone(node *yaml.Node) *yaml.Node {
	copied := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value, Line: node.Line, Column: node.Column}
	for _, child := range node.Content {
		copied.Content = append(copied.Content, clone(child))
	}
	return copied
}

func isMergeKey(node *yaml.Node) bool { return node.Tag == "!!merge" }

// merge lets a mapping's own keys win over merged ones, and earlier merged ones over later.
func merge(mapping *yaml.Node) {
	taken := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		taken[pair[0].Value] = true
	}
	var content []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		sources := []*yaml.Node{pair[1]}
		if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		if !isMergeKey(pair[0]) || slices.ContainsFunc(sources, func(n *yaml.Node) bool { return n.Kind != yaml.MappingNode }) {
			content = append(content, pair...)
			continue
		}
		comments := JoinComments(pair[0].HeadComment, pair[1].LineComment, pair[0].FootComment, pair[1].FootComment)
		for _, source := range sources {
			for merged := range slices.Chunk(source.Content, 2) {
				if key := merged[0]; !taken[key.Value] {
					key.HeadComment, comments = JoinComments(comments, key.HeadComment), ""
					taken[key.Value], content = true, append(content, merged...)
				}
			}
		}
	}
	mapping.Content = content
}

// JoinComments puts comments one below the other.
func JoinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(comment string) bool { return comment == "" }), "\n")
}
