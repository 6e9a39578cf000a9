package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

func writeChartValues(p *page) error {
	p.text("# Chart values")
	p.text("An unknown key fails the render. `registry`, `oxide` and `apiServer` are the same in both charts, so one file can hold them for both.")
	for _, chart := range []string{providerName, ccmName} {
		text, err := os.ReadFile(filepath.Join("charts", chart, "values.yaml"))
		if err != nil {
			return err
		}
		var document yaml.Node
		if err := yaml.Unmarshal(text, &document); err != nil {
			return err
		}
		rows, err := valueRows("", document.Content[0])
		if err != nil {
			return fmt.Errorf("%s: %w", chart, err)
		}
		p.text("## " + chart)
		p.table(rows, "Value", "Default", "Meaning")
	}
	return nil
}

// valueRows takes a key with a comment above it for one value, and any other for a group of them.
func valueRows(prefix string, mapping *yaml.Node) ([][]string, error) {
	var rows [][]string
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		name := prefix + key.Value
		if key.HeadComment != "" {
			shown, err := asJSON(value)
			if err != nil {
				return nil, err
			}
			rows = append(rows, []string{code(name), code(shown), strings.ReplaceAll(key.HeadComment, "# ", "")})
			continue
		}
		if value.Kind != yaml.MappingNode || len(value.Content) == 0 {
			return nil, fmt.Errorf("%s has no comment", name)
		}
		group, err := valueRows(name+".", value)
		if err != nil {
			return nil, err
		}
		rows = append(rows, group...)
	}
	return rows, nil
}

// asJSON leaves spaces, at which a long value can wrap.
func asJSON(node *yaml.Node) (string, error) {
	var value any
	if err := node.Decode(&value); err != nil {
		return "", err
	}
	text, err := json.MarshalIndent(value, "", "")
	return strings.NewReplacer(",\n", ", ", "\n", "").Replace(string(text)), err
}
