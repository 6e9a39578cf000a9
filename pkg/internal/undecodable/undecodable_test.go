package undecodable_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/undecodable"
)

const path = "/apis/karpenter.k8s.oxide/v1alpha1/oxidenodeclasses"

type apiServer struct{ body io.Reader }

func (a apiServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(a.body)}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get(t *testing.T, path string, body io.Reader) *json.Decoder {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
	must(t, err)
	response, err := undecodable.Filter(apiServer{body}).RoundTrip(request) //nolint:bodyclose // It has nothing to close.
	must(t, err)
	return json.NewDecoder(response.Body)
}

func nodeClass(t *testing.T, fields string) string {
	text, err := yaml.YAMLToJSON([]byte("kind: OxideNodeClass\nmetadata: {name: a, generation: 9007199254740993}\n" + fields))
	must(t, err)
	return string(text)
}

func TestOneBadNodeClassDoesNotSpoilAList(t *testing.T) {
	for spec, want := range map[string]string{
		`kubelet: {systemReserved: {memory: "1e1.5"}}`:                         `spec.kubelet.systemReserved.memory is "1e1.5", which is not a quantity`,
		`kubelet: {kubeReserved: {cpu: "1e999999999"}}`:                        `spec.kubelet.kubeReserved.cpu is "1e999999999", which has too many digits`,
		`kubelet: {kubeReserved: {cpu: "1e-999999999"}}`:                       "too many digits",
		`kubelet: {kubeReserved: {cpu: "` + strings.Repeat("9", 1e6) + `"}}`:   "too many digits",
		`kubelet: {maxPods: 2147483648}`:                                       "spec.kubelet.maxPods is 2147483648, which is not a valid int32",
		`kubelet: {evictionSoftGracePeriod: {memory.available: 99999999999h}}`: "not a valid duration",
		`dataDisks: [{name: a, size: 1Gi}, {name: b, size: {a: b}}]`:           "spec.dataDisks[1].size",
		`sshKeys: key`: "spec.sshKeys",
	} {
		items := nodeClass(t, "spec: {userData: kept, "+spec+"}") + "," + nodeClass(t, "spec: {userData: good}")
		var list v1alpha1.OxideNodeClassList
		must(t, get(t, path, strings.NewReader(`{"items":[`+items+`]}`)).Decode(&list))
		bad, good := list.Items[0], list.Items[1]
		if got := bad.Annotations[v1alpha1.AnnotationUndecodable]; !strings.Contains(got, want) || len(got) > 200 || bad.Spec.UserData != "kept" {
			t.Errorf("%.80s: got %q and user data %q, want %q", spec, got, bad.Spec.UserData, want)
		}
		if good.Annotations != nil || good.Spec.UserData != "good" {
			t.Errorf("%.80s: the other is %+v", spec, good)
		}
	}
}

func TestASoundNodeClassIsUnchanged(t *testing.T) {
	full, err := os.ReadFile("../../operator/internal/drift/testdata/full.yaml")
	must(t, err)
	spec, err := yaml.YAMLToJSON(full)
	must(t, err)
	for _, fields := range []string{
		"spec: " + string(spec),
		`spec: {kubelet: {kubeReserved: {cpu: 1, memory: "1e+0009", pid: "1e-999", ephemeral-storage: 1Ei}}}`,
		`status: {conditions: [{type: Ready, lastTransitionTime: "2030-01-31T18:00:00Z"}], imageRecords: [{extraMemoryLoss: 1Mi}]}`,
	} {
		var got, want v1alpha1.OxideNodeClass
		must(t, json.Unmarshal([]byte(nodeClass(t, fields)), &want))
		must(t, get(t, path+"/a", strings.NewReader(nodeClass(t, fields))).Decode(&got))
		if !reflect.DeepEqual(got, want) || reflect.ValueOf(got.Spec).IsZero() && reflect.ValueOf(got.Status).IsZero() {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAWatchGivesEachEventAsItComes(t *testing.T) {
	stream, server := io.Pipe()
	events := get(t, path+"?watch=true", stream)
	for _, status := range []string{
		`imageRecords: [{id: a, extraMemoryLoss: "1e1.5"}]`,
		`conditions: [{type: Ready, lastTransitionTime: "2030-01-31t18:00:00z"}]`,
	} {
		go fmt.Fprintf(server, `{"type":"ADDED","object":%s}`, nodeClass(t, "status: {image: {id: a}, "+status+"}"))
		var event struct{ Object v1alpha1.OxideNodeClass }
		must(t, events.Decode(&event))
		want := v1alpha1.OxideNodeClassStatus{Image: &v1alpha1.ResolvedImage{ID: "a"}}
		if !reflect.DeepEqual(event.Object.Status, want) || event.Object.Annotations != nil {
			t.Errorf("%s: got %+v", status, event.Object)
		}
	}
}

func TestOtherResourcesPassUntouched(t *testing.T) {
	sent := nodeClass(t, "spec: {sshKeys: key}")
	var got json.RawMessage
	must(t, get(t, "/api/v1/configmaps", strings.NewReader(sent)).Decode(&got))
	if string(got) != sent {
		t.Errorf("got %s", got)
	}
}
