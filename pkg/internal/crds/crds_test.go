package crds

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

type definition = apiextensionsv1.CustomResourceDefinition

// digests has the digest of the CRDs' specs at each revision, from 1.
var digests = []string{"a67a1dad5b3d", "048b8b5993d8", "a5ea0da84eab"}

func TestTheRevisionRisesWithEveryChange(t *testing.T) {
	hash := sha256.New()
	for _, crd := range definitions() {
		must(t, json.NewEncoder(hash).Encode(crd.Spec))
	}
	if digest := fmt.Sprintf("%.6x", hash.Sum(nil)); len(digests) != revision || digests[revision-1] != digest {
		t.Errorf("the CRDs have changed: add %q to digests, and set revision to their number", digest)
	}
}

// apply runs Apply on a cluster that has our CRDs, established, after a change to the last. It returns what was written.
func apply(t *testing.T, change func(*definition)) (written []string, log string, err error) {
	scheme := runtime.NewScheme()
	must(t, apiextensionsv1.AddToScheme(scheme))
	builder, live := fake.NewClientBuilder().WithScheme(scheme), definitions()
	for i, crd := range live {
		crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}}
		if i == len(live)-1 {
			change(crd)
		}
		builder.WithObjects(crd)
	}
	kube := builder.WithInterceptorFuncs(interceptor.Funcs{
		Apply: func(_ context.Context, _ client.WithWatch, object runtime.ApplyConfiguration, _ ...client.ApplyOption) error {
			written = append(written, object.(metav1.Object).GetName())
			return nil
		},
	}).Build()
	ctx, cancel := context.WithTimeout(t.Context(), 4*pollInterval)
	defer cancel()
	var text strings.Builder
	err = Apply(ctx, kube, &text)
	return written, text.String(), err
}

func atRevision(n int) func(*definition) {
	return func(crd *definition) { crd.Annotations[revisionAnnotation] = strconv.Itoa(n) }
}

func specFields(crd *definition) map[string]apiextensionsv1.JSONSchemaProps {
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

func TestApplyReplacesOnlyWhatIsNotNewer(t *testing.T) {
	const last = "oxidenodeclasses.karpenter.k8s.oxide"
	for name, test := range map[string]struct {
		change   func(*definition)
		replaced bool
		log      string
	}{
		"the same revision": {atRevision(revision), true, "applied"},
		"an older revision": {atRevision(revision - 1), true, "applied"},
		"a newer revision":  {atRevision(revision + 1), false, "kept: the cluster has revision"},
		"no revision and fewer fields": {func(crd *definition) {
			crd.Annotations = nil
			delete(specFields(crd), "dataDisks")
		}, true, "applied"},
	} {
		written, log, err := apply(t, test.change)
		if err != nil || slices.Contains(written, last) != test.replaced || len(written) < 4 || !strings.Contains(log, last+" "+test.log) {
			t.Errorf("%s: wrote %v, with %v and the log:\n%s", name, written, err, log)
		}
	}
}

func TestARefusalChangesNothing(t *testing.T) {
	for want, change := range map[string]func(*definition){
		"no longer serves v1alpha1": func(crd *definition) {
			atRevision(revision + 1)(crd)
			crd.Spec.Versions[0].Name = "v1"
		},
		"lacks, such as v1alpha1.spec.dataDisks.later. Use a newer image": func(crd *definition) {
			crd.Annotations = nil
			specFields(crd)["dataDisks"].Items.Schema.Properties["later"] = apiextensionsv1.JSONSchemaProps{}
		},
		"is being deleted": func(crd *definition) {
			crd.DeletionTimestamp, crd.Finalizers = new(metav1.NewTime(time.Now())), []string{apiextensionsv1.CustomResourceCleanupFinalizer}
		},
	} {
		if written, _, err := apply(t, change); err == nil || !strings.Contains(err.Error(), want) || len(written) > 0 {
			t.Errorf("want %q, got %v after writing %v", want, err, written)
		}
	}
}

func TestApplyFailsUnlessEveryCRDIsEstablished(t *testing.T) {
	for want, conditions := range map[string][]apiextensionsv1.CustomResourceDefinitionCondition{
		"to be established: context deadline": nil,
		"its names are refused: in use":       {{Type: apiextensionsv1.NamesAccepted, Status: apiextensionsv1.ConditionFalse, Message: "in use"}},
	} {
		if _, _, err := apply(t, func(crd *definition) { crd.Status.Conditions = conditions }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
