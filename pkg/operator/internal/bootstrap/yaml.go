package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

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
