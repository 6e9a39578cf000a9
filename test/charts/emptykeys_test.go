package charts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// Helm takes a key whose entries are all commented out as an order to delete its defaults.
func TestAKeyWithNothingUnderItRendersOrIsNamed(t *testing.T) {
	for _, chart := range []string{provider, ccm} {
		text, err := os.ReadFile(filepath.Join(chart, "values.yaml"))
		must(t, err)
		var values map[string]any
		must(t, yaml.Unmarshal(text, &values))
		for key, value := range values {
			entries, isMap := value.(map[string]any)
			if !isMap {
				continue
			}
			output, err := release{chart: chart, values: key + ":\n  # nothing: here\n"}.template(t)
			if err != nil && (len(entries) == 0 || !strings.Contains(string(output)+err.Error(), "missing property '"+key+"'")) {
				t.Errorf("%s, %s: %v: %s", filepath.Base(chart), key, err, output)
			}
		}
	}
}
