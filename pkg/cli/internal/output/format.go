// Package output writes what the plugin's commands found, for people or for scripts.
//
// Names and messages come from a cluster and a rack that others write to. So text passes through Plain on its way to a
// terminal or a YAML comment, where a control character or a new line would act.
package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Format is the value of the -o flag.
type Format string

// The formats. Text is the default wherever a command has it.
const (
	Text Format = ""
	JSON Format = "json"
	YAML Format = "yaml"
)

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in the help.
func (f *Format) Type() string { return "json|yaml" }

// Set parses the flag.
func (f *Format) Set(value string) error {
	if Format(value) != JSON && Format(value) != YAML {
		return errors.New("use json or yaml")
	}
	*f = Format(value)
	return nil
}

// Report is a result that can describe itself to a person. Its JSON tags give the other formats.
type Report interface{ Print(*Page) }

// Write writes a report in the format.
func (f Format) Write(w io.Writer, report Report) error {
	if f != Text {
		return f.Encode(w, report)
	}
	page := newPage(w)
	report.Print(page)
	_, err := page.text.WriteTo(w)
	return err
}

// Encode writes a value as JSON if that was asked for, and else as YAML.
func (f Format) Encode(w io.Writer, value any) error {
	if f == JSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

// WriteObjects prints objects as kubectl apply takes them: YAML documents under the comments, or a JSON List.
func (f Format) WriteObjects(w io.Writer, objects []*unstructured.Unstructured, comments ...string) error {
	if f == JSON {
		return f.Encode(w, map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
	}
	Comment(w, comments...)
	for i, object := range objects {
		if i > 0 {
			fmt.Fprintln(w, "---")
		}
		if err := f.Encode(w, object); err != nil {
			return err
		}
	}
	return nil
}
