// Package charts tests what the Helm charts render.
package charts

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

const (
	provider = "../../charts/karpenter-provider-oxide"
	ccm      = "../../charts/oxide-cloud-controller-manager"
	oxides   = "testdata/oxide-chart"
)

// release is a chart with values. It is named after the chart and goes in kube-system, unless it says otherwise.
type release struct{ chart, name, namespace, values string }

type manifest []unstructured.Unstructured

func (r release) template(t *testing.T) ([]byte, error) {
	if r.name == "" {
		r.name = filepath.Base(r.chart)
	}
	if r.namespace == "" {
		r.namespace = "kube-system"
	}
	// Go's test cache sees only the files that this process looks at, and helm is another.
	must(t, filepath.WalkDir(r.chart, func(path string, _ fs.DirEntry, err error) error {
		_, statErr := os.Stat(path)
		return errors.Join(err, statErr)
	}))
	return helm.Run(t, r.values, "template", r.name, r.chart, "--namespace", r.namespace, "--values", "-")
}

func (r release) render(t *testing.T) manifest {
	t.Helper()
	output, err := r.template(t)
	must(t, err)
	var objects manifest
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(output))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		var object unstructured.Unstructured
		must(t, yaml.UnmarshalStrict(document, &object.Object))
		objects = append(objects, object)
	}
}

// all returns the objects of a kind, and fails on a field that the type does not have.
func all[T any](t *testing.T, m manifest, kind string) []T {
	t.Helper()
	var found []T
	for _, object := range m {
		if object.GetKind() == kind {
			var typed T
			must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &typed, true))
			found = append(found, typed)
		}
	}
	return found
}

func one[T any](t *testing.T, m manifest, kind string) T {
	t.Helper()
	found := all[T](t, m, kind)
	if len(found) != 1 {
		t.Fatalf("rendered %d of kind %s, want 1", len(found), kind)
	}
	return found[0]
}

func (m manifest) deployment(t *testing.T) appsv1.Deployment {
	return one[appsv1.Deployment](t, m, "Deployment")
}

func (m manifest) pod(t *testing.T) corev1.PodSpec { return m.deployment(t).Spec.Template.Spec }

func (m manifest) container(t *testing.T) corev1.Container { return m.pod(t).Containers[0] }

func eachChart(t *testing.T, test func(t *testing.T, chart string)) {
	for _, chart := range []string{provider, ccm} {
		t.Run(filepath.Base(chart), func(t *testing.T) {
			t.Parallel()
			test(t, chart)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
