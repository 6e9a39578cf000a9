// Package yamlfile reads the simulator's own YAML files strictly: a mistake is reported with its file and line.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxSize is far above any real rack file or scenario.
const maxSize = 4 << 20

// Load decodes the file at path into the struct that out points to. Keys that the file lacks keep their value.
func Load(path string, out any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return Decode(path, file, out)
}

// Decode is [Load] for a reader, which messages call name.
func Decode(name string, in io.Reader, out any) error {
	data, err := io.ReadAll(io.LimitReader(in, maxSize+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > maxSize {
		return fmt.Errorf("%s: larger than %d MiB", name, maxSize>>20)
	}
	document, err := onlyDocument(data)
	if err == nil && document != nil {
		err = DecodeNode(document, out)
	}
	return locate(name, err)
}

// DecodeNode decodes strictly from within an UnmarshalYAML method.
func DecodeNode(node *yaml.Node, out any) error {
	// The library goes first, because it refuses the alias cycles and bombs that check would follow.
	err := node.Decode(out)
	if _, mistyped := errors.AsType[*yaml.TypeError](err); err != nil && !mistyped {
		return err
	}
	if problems := check(node, reflect.TypeOf(out)); len(problems) > 0 {
		return &yaml.TypeError{Errors: problems}
	}
	return err
}

// Errorf makes the error of an UnmarshalYAML method, so that it is reported at the node's line.
func Errorf(node *yaml.Node, format string, args ...any) error {
	return &yaml.TypeError{Errors: []string{at(node, format, args...)}}
}

func at(node *yaml.Node, format string, args ...any) string {
	return fmt.Sprintf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

// onlyDocument returns the one document that is not empty, or nil.
func onlyDocument(data []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var found *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, err
		case isNull(document.Content[0]):
		case found != nil:
			return nil, Errorf(&document, "a second YAML document begins here, but the file may hold only one")
		default:
			found = document.Content[0]
		}
	}
}

// locate turns the library's "line 3: text" into "name:3: text".
func locate(name string, err error) error {
	if err == nil {
		return nil
	}
	messages := []string{strings.TrimPrefix(err.Error(), "yaml: ")}
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		messages = typeErr.Errors
	}
	var all []error
	for _, message := range messages {
		if rest, ok := strings.CutPrefix(message, "line "); ok {
			all = append(all, fmt.Errorf("%s:%s", name, rest))
		} else {
			all = append(all, fmt.Errorf("%s: %s", name, message))
		}
	}
	return errors.Join(all...)
}
