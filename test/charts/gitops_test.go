package charts

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// gitOpsObject has the fields of an Argo CD Application and of a Flux HelmRelease that say what to render.
type gitOpsObject struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
	Spec     struct {
		Destination struct{ Namespace string }
		Source      struct {
			Path, Chart string
			Helm        struct{ ValuesObject json.RawMessage }
		}
		Chart    struct{ Spec struct{ Chart string } }
		ChartRef struct{ Name string }
		Values   json.RawMessage
	}
}

func TestTheGitOpsPagesValuesRender(t *testing.T) {
	page, err := os.ReadFile("../../docs/gitops.md")
	must(t, err)
	rendered := map[string]int{}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		for document := range strings.SplitSeq(string(block[1]), "---\n") {
			var object gitOpsObject
			must(t, yaml.Unmarshal([]byte(document), &object))
			spec := object.Spec
			values := string(spec.Source.Helm.ValuesObject) + string(spec.Values)
			if values == "" {
				continue
			}
			chart := cmp.Or(spec.Source.Path, spec.Chart.Spec.Chart, path.Join("charts", spec.Source.Chart, spec.ChartRef.Name))
			m := release{chart: "../../" + chart, name: object.Metadata.Name, namespace: cmp.Or(spec.Destination.Namespace, object.Metadata.Namespace), values: values}.render(t)
			if pod := m.pod(t); !strings.HasPrefix(pod.Containers[0].Image, "registry.example.com/platform/") ||
				pod.Volumes[0].Projected.Sources[0].Secret.Name != "oxide-credentials" || m.deployment(t).Namespace != "kube-system" {
				t.Errorf("%s %s gives %s", object.Kind, object.Metadata.Name, pod.String())
			}
			if secrets := all[corev1.Secret](t, m, "Secret"); len(secrets) > 0 {
				t.Errorf("%s would need a Secret's contents in git", chart)
			}
			rendered[object.Kind]++
		}
	}
	if rendered["Application"] != 3 || rendered["HelmRelease"] != 3 {
		t.Errorf("found %v", rendered)
	}
}
