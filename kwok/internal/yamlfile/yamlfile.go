// Package yamlfile reads the simulator's YAML files. A mistake is reported with its file and line.
//
// A key that is misspelt, or a count that is read as octal, would give a verdict about some other rack than the user's.
// So decoding is stricter than the YAML library's, and its errors speak of keys and values, not of Go's types.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"time"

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
	documents, err := Documents(name, in, maxSize)
	switch {
	case err != nil || len(documents) == 0:
		return err
	case len(documents) > 1:
		return locate(name, Errorf(documents[1], "a second YAML document begins here, but the file may hold only one"))
	}
	return locate(name, DecodeNode(documents[0], out))
}

// Documents returns the documents that are not empty, from at most limit bytes.
func Documents(name string, in io.Reader, limit int) ([]*yaml.Node, error) {
	data, err := io.ReadAll(io.LimitReader(in, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s: larger than %d MiB", name, limit>>20)
	}
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, fmt.Errorf("%w (this is not valid YAML: look for tabs, no-break spaces, wrong indentation or stray text)", locate(name, err))
		case !isNull(document.Content[0]):
			documents = append(documents, document.Content[0])
		}
	}
}

// DecodeNode decodes strictly from within an UnmarshalYAML method.
func DecodeNode(node *yaml.Node, out any) error {
	// The library goes first, because it refuses the alias cycles and bombs that check would follow.
	err := node.Decode(out)
	if date, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("%q is not a date: write one such as 2026-03-04 or 2026-03-04T10:00:00Z", date.Value)
	}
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
