package drift

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const smallest = `
imageSelectorTerms: [{name: "ubuntu-k8s*"}]
subnetSelectorTerms: [{vpc: default, name: default}]
bootDisk: {size: 40Gi}
bootstrap: {family: Kubeadm}
`

func parse(t *testing.T, spec string) *v1alpha1.OxideNodeClass {
	t.Helper()
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := yaml.UnmarshalStrict([]byte(spec), &nodeClass.Spec); err != nil {
		t.Fatal(err)
	}
	return nodeClass
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// If this fails, an upgrade would replace every node: undo the change, or raise HashVersion and pin anew.
func TestHashesArePinned(t *testing.T) {
	got := []string{HashVersion, SpecHash(parse(t, smallest)), SpecHash(parse(t, read(t, "testdata/full.yaml"))), resolvedHash(&resolved(t).Status)}
	if want := []string{"v1", "324423871c9ef5fb", "8a67fe67b1154551", "ea77ed27ec7c2b25"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEquivalentSpecsHashAlike(t *testing.T) {
	for a, b := range map[string]string{
		"network: {ipFamilies: [IPv4]}":                             "",
		"network: {ipFamilies: [IPv4, IPv6]}":                       "network: {ipFamilies: [IPv6, IPv4]}",
		"kubelet: {kubeReserved: {}, clusterDNS: []}":               "",
		"kubelet: {kubeReserved: {memory: 1024Mi}}":                 "kubelet: {kubeReserved: {memory: 1Gi}}",
		"sshKeys: [{publicKey: a}, {publicKey: b}]":                 "sshKeys: [{publicKey: b}, {publicKey: a}]",
		`sshKeys: [{publicKey: "a\r\n"}]`:                           "sshKeys: [{publicKey: a}]",
		"dataDisks: [{name: a}, {name: b}]":                         "dataDisks: [{name: b}, {name: a}]",
		"network: {ephemeralIPs: [{family: IPv6}, {family: IPv4}]}": "network: {ephemeralIPs: [{}, {family: IPv6}]}",
	} {
		if SpecHash(parse(t, smallest+a)) != SpecHash(parse(t, smallest+b)) {
			t.Errorf("%q and %q hash differently", a, b)
		}
	}
}

// The API server fills a new release's defaults into NodeClasses that already exist.
func TestNoDefaultOfTheCRDChangesTheHash(t *testing.T) {
	spec := smallest + "dataDisks: [{name: a, size: 1Gi}]\nnetwork: {ephemeralIPs: [{}]}"
	var object any
	if err := yaml.Unmarshal([]byte(spec), &object); err != nil {
		t.Fatal(err)
	}
	fillDefaults(object, apis.CRDs[0].Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
	defaulted, _ := json.Marshal(object)
	before, after := parse(t, spec), parse(t, string(defaulted))
	if after.Spec.SledSpread.Policy == "" || after.Spec.DataDisks[0].Type == "" {
		t.Fatalf("defaults were not filled in: %s", defaulted)
	}
	if SpecHash(before) != SpecHash(after) {
		t.Errorf("dropDefaults misses a default in %s", defaulted)
	}
}

// fillDefaults also makes missing objects, to reach the defaults inside them.
func fillDefaults(value any, schema apiextensionsv1.JSONSchemaProps) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			fillDefaults(item, *schema.Items.Schema)
		}
	case map[string]any:
		for name, field := range schema.Properties {
			switch {
			case value[name] != nil:
			case field.Default != nil:
				value[name] = json.RawMessage(field.Default.Raw)
			case len(field.Properties) > 0 && len(field.Required) == 0:
				value[name] = map[string]any{}
			}
			fillDefaults(value[name], field)
		}
	}
}

func TestEveryFieldDriftsOrIsDocumentedNotTo(t *testing.T) {
	var documented []string
	_, table, _ := strings.Cut(read(t, "../../../../docs/nodeclass.md"), "| Field that is not in the hash |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)`").FindAllStringSubmatch(table, -1) {
		documented = append(documented, row[1])
	}
	nodeClass := parse(t, read(t, "testdata/full.yaml"))
	whole := SpecHash(nodeClass)
	fields := map[string][]reflect.Value{}
	collectFields("", reflect.ValueOf(&nodeClass.Spec).Elem(), fields)
	for path, values := range fields {
		values = slices.DeleteFunc(values, reflect.Value.IsZero)
		if len(values) == 0 {
			t.Errorf("testdata/full.yaml does not set %s", path)
			continue
		}
		saved := reflect.ValueOf(values[0].Interface())
		values[0].SetZero()
		drifts := SpecHash(nodeClass) != whole
		values[0].Set(saved)
		exempt := slices.ContainsFunc(documented, func(d string) bool { return strings.HasPrefix(path+".", d+".") })
		if drifts == exempt {
			t.Errorf("%s: it changes the hash: %t; docs/nodeclass.md says that it does not: %t", path, drifts, exempt)
		}
	}
}

func collectFields(path string, value reflect.Value, fields map[string][]reflect.Value) {
	isOurs := func(t reflect.Type) bool {
		return t.Kind() == reflect.Struct && t.PkgPath() == reflect.TypeFor[v1alpha1.BootDisk]().PkgPath()
	}
	switch t := value.Type(); {
	case isOurs(t):
		for i := range t.NumField() {
			name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ",")
			collectFields(strings.TrimPrefix(path+"."+name, "."), value.Field(i), fields)
		}
	case t.Kind() == reflect.Pointer && isOurs(t.Elem()) && !value.IsNil():
		collectFields(path, value.Elem(), fields)
	case t.Kind() == reflect.Slice && isOurs(t.Elem()) && value.Len() > 0:
		for i := range value.Len() {
			collectFields(path, value.Index(i), fields)
		}
	default:
		fields[path] = append(fields[path], value)
	}
}
