// Package yamlfile reads the simulator's YAML files. A mistake is reported with its file and line.
//
// A key that is misspelt, or a count that is read as octal, would give a verdict about some other rack than the user's.
// So decoding is stricter than the YAML library's, and its errors speak of keys and values, not of Go's types.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
)

// limits are far above any real rack file or scenario.
var limits = yamldoc.Limits{Bytes: 4 << 20, Entries: 200_000, Keys: 1000, Items: 10_000}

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
	reader := yamldoc.Reader{Limits: limits}
	text, err := reader.Text(name, in)
	if err != nil {
		return err
	}
	documents, err := reader.Parse(name, text)
	switch {
	case err != nil || len(documents) == 0:
		return err
	case len(documents) > 1:
		return yamldoc.Locate(name, Errorf(documents[1], "a second YAML document begins here, but the file may hold only one"))
	}
	if err := refuseRepeatedKeys(documents[0]); err != nil {
		return yamldoc.Locate(name, err)
	}
	return yamldoc.Locate(name, DecodeNode(documents[0], out))
}

// DecodeNode decodes strictly from within an UnmarshalYAML method.
func DecodeNode(node *yaml.Node, out any) error {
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
