package bootstrap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
	jsonyaml "sigs.k8s.io/yaml"
)

var lineNumber = regexp.MustCompile(`line \d+`)

// yamlDocuments returns the documents in text, leaving out empty ones.
func yamlDocuments(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("is not valid YAML%s", yamlLine(err))
		}
		if root := document.Content[0]; root.Tag != "!!null" {
			documents = append(documents, root)
		}
	}
}

// yamlLine keeps only the position from a YAML error. The rest may quote a secret.
func yamlLine(err error) string {
	if line := lineNumber.FindString(err.Error()); line != "" {
		return " (" + line + ")"
	}
	return ""
}

// readMapping adds a mapping's entries, and then those that it merges in with <<. It returns the node at fault, if any.
// Node.Decode would report every pair of equal keys, which takes gigabytes for a few thousand of them.
func readMapping(node *yaml.Node, entries map[string]*yaml.Node, finished map[*yaml.Node]bool) (fault *yaml.Node) {
	node = cmp.Or(node.Alias, node)
	if done, begun := finished[node]; done {
		return nil
	} else if begun || node.Kind != yaml.MappingNode {
		return node
	}
	finished[node] = false
	var merged []*yaml.Node
	own := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, value := cmp.Or(pair[0].Alias, pair[0]), pair[1]; {
		case own[key.Value] || key.Kind != yaml.ScalarNode:
			return key
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			own[key.Value], merged = true, value.Content
		case key.Tag == "!!merge":
			own[key.Value], merged = true, pair[1:]
		default:
			own[key.Value], entries[key.Value] = true, cmp.Or(entries[key.Value], value)
		}
	}
	for _, other := range merged {
		if fault := readMapping(other, entries, finished); fault != nil {
			return fault
		}
	}
	finished[node] = true
	return nil
}

// lookup returns the node at a path of mapping keys, or an empty node.
func lookup(node *yaml.Node, path ...string) *yaml.Node {
	for _, key := range path {
		node = valueOf(node, key)
		if node == nil {
			return &yaml.Node{}
		}
	}
	return node
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// overlay merges patch into base. Mappings merge by key, lists are appended to, and all else is replaced.
// Working on nodes keeps every other value just as the user spelled it.
func overlay(base, patch *yaml.Node) {
	switch {
	case base.Kind == yaml.MappingNode && patch.Kind == yaml.MappingNode:
		for i := 0; i < len(patch.Content); i += 2 {
			if existing := valueOf(base, patch.Content[i].Value); existing != nil {
				overlay(existing, patch.Content[i+1])
			} else {
				base.Content = append(base.Content, patch.Content[i:i+2]...)
			}
		}
	case base.Kind == yaml.SequenceNode && patch.Kind == yaml.SequenceNode:
		base.Content = append(base.Content, patch.Content...)
	default:
		*base = *patch
	}
}

func dropComments(node *yaml.Node) {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	for _, child := range node.Content {
		dropComments(child)
	}
}

// yamlNode converts a value by its JSON tags.
func yamlNode(value any) (*yaml.Node, error) {
	text, err := jsonyaml.Marshal(value)
	if err != nil {
		return nil, err
	}
	documents, err := yamlDocuments(text)
	if err != nil {
		return nil, err
	}
	return documents[0], nil
}

func writeDocuments(documents []*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}
