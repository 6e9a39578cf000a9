package convert

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// field is a value in a YAML tree, with its key unless it is a root or an item. The zero field is one that is absent,
// and is empty to every method that reads.
type field struct{ key, value *yaml.Node }

func (f field) exists() bool { return f.value != nil }

func (f field) is(kind yaml.Kind) bool { return f.exists() && f.value.Kind == kind }

func (f field) name() string { return f.key.Value }

func (f field) text() string {
	if !f.is(yaml.ScalarNode) || f.value.ShortTag() == "!!null" {
		return ""
	}
	return f.value.Value
}

func (f field) isTrue() bool {
	return slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(f.text()))
}

func (f field) fields() []field {
	var fields []field
	if f.is(yaml.MappingNode) {
		for pair := range slices.Chunk(f.value.Content, 2) {
			fields = append(fields, field{pair[0], pair[1]})
		}
	}
	return fields
}

func (f field) items() []field {
	var items []field
	if f.is(yaml.SequenceNode) {
		for _, item := range f.value.Content {
			items = append(items, field{value: item})
		}
	}
	return items
}

// get takes the last of repeated keys, as kubectl does.
func (f field) get(path ...string) field {
	for _, key := range path {
		var found field
		for _, child := range f.fields() {
			if child.name() == key {
				found = child
			}
		}
		f = found
	}
	return f
}

// set gives a key of a mapping its value, adding the key at the end if it is new.
func (f field) set(key string, value *yaml.Node) field {
	if old := f.get(key); old.exists() {
		value.LineComment = old.value.LineComment
		*old.value = *value
		return old
	}
	added := field{scalar(key), value}
	f.value.Content = append(f.value.Content, added.key, added.value)
	return added
}

// ensure returns the collection under a key of a mapping, making it if there is none of that kind.
func (f field) ensure(key string, kind yaml.Kind) field {
	if child := f.get(key); child.is(kind) {
		return child
	}
	return f.set(key, &yaml.Node{Kind: kind})
}

func (f field) setText(text string) {
	f.value.Value, f.value.Tag, f.value.Style = text, "!!str", scalar(text).Style
}

// replace puts others, or nothing, where a child of a mapping or a list is.
func (f field) replace(child field, others ...field) {
	at := slices.Index(f.value.Content, child.value)
	from := at
	if child.key != nil {
		from--
	}
	var nodes []*yaml.Node
	for _, other := range others {
		if other.key != nil {
			nodes = append(nodes, other.key)
		}
		nodes = append(nodes, other.value)
	}
	f.value.Content = slices.Replace(f.value.Content, from, at+1, nodes...)
}

// looksLikeAnother matches the text that kubectl's YAML 1.1 would read as a boolean or a number, though 1.2 would not.
var looksLikeAnother = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|[-+]?[0-9][0-9_]*(:[0-9._]+)+)$`)

func scalar(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if looksLikeAnother.MatchString(text) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Style: yaml.DoubleQuotedStyle}
}

// nodeOf writes a value of an API type by its JSON tags.
func nodeOf(value any) (*yaml.Node, error) {
	text, err := kubeyaml.Marshal(value)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	return document.Content[0], nil
}
