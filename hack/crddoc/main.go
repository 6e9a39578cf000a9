// Command crddoc writes the reference page of a CustomResourceDefinition.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type schema = apiextensionsv1.JSONSchemaProps

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: crddoc CRD.yaml PAGE.md")
	}
	data, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(data, &crd); err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(os.Args[2], []byte(page(crd)), 0o644); err != nil {
		log.Fatal(err)
	}
}

func page(crd apiextensionsv1.CustomResourceDefinition) string {
	version := crd.Spec.Versions[0]
	root := version.Schema.OpenAPIV3Schema
	var out strings.Builder
	fmt.Fprintf(&out, "<!-- Generated from pkg/apis by `make generate`. -->\n\n# %s reference\n\n", crd.Spec.Names.Kind)
	fmt.Fprintf(&out, "`apiVersion: %s/%s`. %s The [guide](../nodeclass.md) has examples.\n", crd.Spec.Group, version.Name, oneLine(root.Description))
	status := root.Properties["status"]
	// The fields of a condition are Kubernetes' usual ones.
	status.Properties["conditions"].Items.Schema.Properties = nil
	section(&out, "spec", root.Properties["spec"])
	section(&out, "status", status)
	return out.String()
}

// section writes an object's table, and then those of the objects in it.
func section(out *strings.Builder, path string, object schema) {
	fmt.Fprintf(out, "\n## `%s`\n\n| Field | Type | Description |\n|---|---|---|\n", path)
	names := slices.Sorted(maps.Keys(object.Properties))
	for _, name := range names {
		field := object.Properties[name]
		notes := notes(field, slices.Contains(object.Required, name))
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", name, typeName(field), strings.ReplaceAll(notes, "|", `\|`))
	}
	if len(object.XValidations) > 0 {
		fmt.Fprint(out, "\nRules:\n\n")
	}
	for _, rule := range object.XValidations {
		fmt.Fprintf(out, "- %s\n", rule.Message)
	}
	for _, name := range names {
		field := object.Properties[name]
		if field.Items != nil {
			field, name = *field.Items.Schema, name+"[]"
		}
		if len(field.Properties) > 0 {
			section(out, path+"."+name, field)
		}
	}
}

func typeName(field schema) string {
	switch {
	case field.XIntOrString:
		return "quantity"
	case field.Items != nil:
		return "list of " + typeName(*field.Items.Schema)
	case field.AdditionalProperties != nil:
		return "map of " + typeName(*field.AdditionalProperties.Schema)
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, literal(value))
		}
		return strings.Join(values, ", ")
	}
	return field.Type
}

func notes(field schema, required bool) string {
	var notes []string
	if required {
		notes = append(notes, "**Required.**")
	}
	notes = append(notes, oneLine(field.Description))
	if field.Default != nil {
		notes = append(notes, "Default: "+literal(*field.Default)+".")
	}
	if field.MaxItems != nil {
		notes = append(notes, fmt.Sprintf("At most %d.", *field.MaxItems))
	}
	if len(field.Properties) == 0 {
		for _, rule := range field.XValidations {
			notes = append(notes, strings.ToUpper(rule.Message[:1])+rule.Message[1:]+".")
		}
	}
	return strings.TrimSpace(strings.Join(notes, " "))
}

func literal(value apiextensionsv1.JSON) string {
	return "`" + strings.Trim(string(value.Raw), `"`) + "`"
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
