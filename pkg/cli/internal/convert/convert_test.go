package convert

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

var update = flag.Bool("update", false, "rewrite the golden file")

var testTarget = Target{
	NodeClass: v1alpha1.OxideNodeClassSpec{
		ImageSelectorTerms:  []v1alpha1.ImageSelectorTerm{{Name: "ubuntu-k8s"}},
		SubnetSelectorTerms: []v1alpha1.SubnetSelectorTerm{{VPC: "default"}},
		BootDisk:            v1alpha1.BootDisk{Size: resource.MustParse("40Gi")},
		Bootstrap:           v1alpha1.Bootstrap{Family: v1alpha1.FamilyKubeadm},
	},
	WhyImage: "The image.", WhySubnet: "The subnet.", WhyFamily: "The family.", ImageGiB: 10,
	StartupTaints: []corev1.Taint{{Key: "node.cilium.io/agent-not-ready", Value: "true", Effect: corev1.TaintEffectNoExecute}},
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func try(files ...string) (Result, error) {
	input := NewInput()
	for _, text := range files {
		if err := input.Read("f.yaml", strings.NewReader(text)); err != nil {
			return Result{}, err
		}
	}
	return input.Convert(testTarget)
}

func converted(t failer, files ...string) Result {
	t.Helper()
	result, err := try(files...)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, files)
	}
	return result
}

func decoded[T any](t failer, text string) T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// wantAt compares a part of the result with some YAML, and returns the warnings.
func wantAt(t *testing.T, input, want string, path ...string) string {
	t.Helper()
	result := converted(t, input)
	got := decoded[any](t, result.Text)
	for _, key := range path {
		got = got.(map[string]any)[key]
	}
	if diff := cmp.Diff(decoded[any](t, want), got); diff != "" {
		t.Errorf("%s\n(-want +got):\n%s", input, diff)
	}
	return strings.Join(result.Warnings, "\n")
}

func TestAFileIsConvertedHoweverItIsSaved(t *testing.T) {
	input := read(t, "testdata/aws.yaml")
	if *update {
		if err := os.WriteFile("testdata/oxide.yaml", []byte(converted(t, input).Text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want := read(t, "testdata/oxide.yaml")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(input)
	first, rest, _ := strings.Cut(input, "---\napiVersion: karpenter.k8s.aws/v1")
	for name, files := range map[string][]string{
		"clean":             {input},
		"on Windows":        {"\ufeff" + strings.ReplaceAll(input, "\n", "\r\n")},
		"with CR alone":     {strings.ReplaceAll(input, "\n", "\r")},
		"by PowerShell":     {utf16},
		"in two files":      {strings.TrimSpace(first), "apiVersion: karpenter.k8s.aws/v1" + rest},
		"already converted": {want},
	} {
		if diff := cmp.Diff(want, converted(t, files...).Text); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func pool(requirements string) string {
	return "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: p}\nspec: {template: {spec: {" +
		"nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: c}, requirements: " + requirements + "}}}"
}

// requirements spells out a short form such as "aws/instance-cpu In 2,4; ours/instance-memory Gt 7".
func requirements(short string) string {
	list := []map[string]any{}
	for text := range strings.SplitSeq(strings.NewReplacer("aws/", "karpenter.k8s.aws/", "ours/", "karpenter.k8s.oxide/").Replace(short), ";") {
		if words := strings.Fields(text); len(words) > 0 {
			r := map[string]any{"key": words[0], "operator": words[1]}
			if len(words) > 2 {
				r["values"] = strings.Split(words[2], ",")
			}
			if len(words) > 3 {
				r["minValues"] = json.Number(words[3])
			}
			list = append(list, r)
		}
	}
	text, _ := json.Marshal(list)
	return string(text)
}

func TestRequirements(t *testing.T) {
	const types, capacity = "node.kubernetes.io/instance-type ", "karpenter.sh/capacity-type "
	for _, test := range []struct{ from, to, warning string }{
		{"aws/instance-cpu In 16", "ours/instance-cpu In 16", ""},
		{"aws/instance-cpu In 36,96", "ours/instance-cpu In 48,96", ""},
		{"aws/instance-cpu In", "", "no list of values"},
		{"aws/instance-memory In", "", "no list of values"},
		{"aws/instance-cpu In sixteen", "", "unknown names"},
		{"aws/instance-cpu Gt ${N}", "ours/instance-cpu Gt ${N}", ""},
		{"aws/instance-cpu Gt 64", "ours/instance-cpu In 64", "--max-instance-size"},
		{"aws/instance-memory Gt 8191", "ours/instance-memory Gt 7", ""},
		{"aws/instance-memory Gt 8192", "ours/instance-memory Gt 8", ""},
		{"aws/instance-memory Gte 8193", "ours/instance-memory Gte 9", ""},
		{"aws/instance-memory Lt 8193", "ours/instance-memory Lt 9", ""},
		{"aws/instance-memory Lte 8191", "ours/instance-memory Lte 7", ""},
		{"aws/instance-memory In 512,15616", "ours/instance-memory In 1,16", ""},
		{"aws/instance-memory Gt ${MIB}", "", "in GiB"},
		{"aws/instance-category In c,m,r", "ours/instance-memory-per-cpu In 2,4,8", ""},
		{"eks.amazonaws.com/instance-category NotIn t,c", "ours/instance-memory-per-cpu NotIn 2", ""},
		{"aws/instance-family In m7i-flex,x2iedn", "ours/instance-memory-per-cpu In 4,16", ""},
		{"aws/instance-family NotIn m5; aws/instance-generation Gt 2; aws/instance-gpu-count DoesNotExist", "", ""},
		{"aws/instance-family In g5", "ours/instance-memory-per-cpu In 4", "no GPUs"},
		{"aws/instance-gpu-count Gt 0", "", "no GPUs"},
		{"aws/instance-size In large,4xlarge", "ours/instance-cpu In 2,16", ""},
		{"aws/instance-size NotIn nano,micro,small,medium,metal", "ours/instance-cpu NotIn 1; ours/instance-memory NotIn 1,2", ""},
		{types + "In m5.large,m6a.large,t3.micro,c7g.medium,c5.9xlarge,x1e.xlarge", types + "In 2-8,2-2,1-2,48-96,8-128", ""},
		{types + "In m5.large,m6a.large 2", types + "In 2-8 1", ""},
		{types + "In c5.24xlarge", types + "In 64-192", "--max-instance-size"},
		{types + "In mac2.metal", "", "unknown names"},
		{types + "NotIn m5.large", "", ""},
		{capacity + "In spot,on-demand 2", capacity + "In on-demand 1", ""},
		{capacity + "In reserved", capacity + "In on-demand", ""},
		{capacity + "NotIn on-demand", capacity + "In on-demand", ""},
		{capacity + "NotIn spot", capacity + "NotIn spot", ""},
		{"kubernetes.io/arch In arm64", "kubernetes.io/arch In amd64", "amd64"},
		{"kubernetes.io/arch In arm64,amd64", "kubernetes.io/arch In arm64,amd64", ""},
		{"kubernetes.io/os In windows", "kubernetes.io/os In linux", "only Linux"},
		{"topology.kubernetes.io/zone In us-east-1a; topology.k8s.aws/zone-id In use1-az1", "", ""},
		{"aws/instance-cpu In 2; aws/instance-memory Gt 65536", "ours/instance-cpu In 2", "No shape meets"},
	} {
		input := pool(requirements(test.from))
		wantAt(t, input, requirements(test.to), "spec", "template", "spec", "requirements")
		warnings := slices.DeleteFunc(converted(t, input).Warnings, func(w string) bool { return strings.Contains(w, "not in the input") })
		if got := strings.Join(warnings, "\n"); !strings.Contains(got, test.warning) || test.warning == "" && got != "" {
			t.Errorf("%s: the warnings are %q, want %q", test.from, got, test.warning)
		}
	}
}

func TestEveryFormOfAReferenceBecomesOurs(t *testing.T) {
	for _, form := range []string{"group: karpenter.k8s.aws/v1, kind: EC2NodeClass,", "group: eks.amazonaws.com, kind: NodeClass,", "apiVersion: karpenter.k8s.aws/v1,"} {
		input := strings.Replace(pool("[]"), "group: karpenter.k8s.aws, kind: EC2NodeClass,", form, 1)
		wantAt(t, input, "{group: karpenter.k8s.oxide, kind: OxideNodeClass, name: c}", "spec", "template", "spec", "nodeClassRef")
	}
}

func TestShapesAreThoseOfTheProvidersCatalogue(t *testing.T) {
	var entries []struct{ Name string }
	if err := json.Unmarshal([]byte(read(t, "../../../operator/internal/instancetype/instance_types.json")), &entries); err != nil {
		t.Fatal(err)
	}
	var offered []shape
	for _, entry := range entries {
		s, _ := parseShape(entry.Name)
		if s.roundUp() != s {
			t.Errorf("%s is rounded to %s", s, s.roundUp())
		}
		if s.cpus <= largest.cpus && s.memory <= largest.memory {
			offered = append(offered, s)
		}
	}
	if !slices.Equal(offered, offeredShapes()) {
		t.Errorf("got %v, want %v", offeredShapes(), offered)
	}
}

func class(spec string) string {
	return "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nmetadata: {name: c}\nspec: {" + spec + "}"
}

func TestDisks(t *testing.T) {
	const two = "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 4Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 20Gi}}]"
	for _, test := range []struct{ from, boot, data string }{
		{"blockDeviceMappings: [{deviceName: /dev/sda1, ebs: {volumeSize: 20Gi}}]", "20Gi", "null"},
		{"blockDeviceMappings: [{deviceName: /dev/sdf, rootVolume: true, ebs: {volumeSize: 1Ti}}]", "1023Gi", "null"},
		{"blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: '${SIZE}'}}]", "${SIZE}", "null"},
		{"blockDeviceMappings: [{deviceName: /dev/xvdc, ebs: {volumeSize: 1e999999999}}]", "40Gi", "null"},
		{two, "40Gi", "[{name: xvdb, size: 20Gi}]"},
		{two + ", amiSelectorTerms: [{alias: bottlerocket@latest}]", "40Gi", "[{name: xvdb, size: 20Gi, kubeletStorage: true}]"},
		{two + ", amiFamily: Bottlerocket, instanceStorePolicy: RAID0", "40Gi", "[{name: instance-store, size: 100Gi, type: Local, kubeletStorage: true}, {name: xvdb, size: 20Gi}]"},
	} {
		wantAt(t, class(test.from), test.boot, "spec", "bootDisk", "size")
		wantAt(t, class(test.from), test.data, "spec", "dataDisks")
	}
}

func TestUserDataIsKeptOnlyIfItCanRunHere(t *testing.T) {
	const mime = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\ntrue\n"
	for text, kept := range map[string]bool{
		"#!/bin/sh\nsysctl -w vm.max_map_count=262144\n": true, "#cloud-config\npackages: [jq]\n": true, mime + "--B--\n": true,
		mime + "--B\n": false, "#!/bin/sh\nyum install jq\n": false, "[settings.kubernetes]\nmax-pods = 9\n": false,
	} {
		got := decoded[v1alpha1.OxideNodeClass](t, converted(t, class(fmt.Sprintf("userData: %q", text))).Text).Spec.UserData
		if (got == text) != kept {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

func TestServices(t *testing.T) {
	spell := strings.NewReplacer("aws-", awsPrefix, "ours/", "k8s.oxide/")
	for _, test := range []struct{ from, to string }{
		{"aws-internal: 0.0.0.0/0", "ours/internal: 'true'"},
		{"aws-internal: 'false', aws-type: external", ""},
		{"aws-type: external", "ours/internal: 'true'"},
		{"aws-type: external, aws-scheme: internet-facing", ""},
		{"aws-scheme: '${SCHEME}'", "ours/internal: 'true'"},
		{"aws-scheme: internal, ours/internal: 'false'", "ours/internal: 'false'"},
		{"aws-proxy-protocol: '*'", "ours/proxy-protocol: '1'"},
		{"aws-type: nlb, aws-proxy-protocol: '*', aws-backend-protocol: http", "ours/proxy-protocol: '2'"},
		{"aws-target-group-attributes: proxy_protocol_v2.enabled=true", "ours/proxy-protocol: '2'"},
		{"aws-ssl-cert: arn, aws-backend-protocol: https", "ours/tls-secret: s-tls, ours/tls-ports: '80,443', ours/backend-tls-secret: s-backend-tls, ours/backend-protocol: HTTP"},
		{"aws-connection-idle-timeout: '300', aws-healthcheck-unhealthy-threshold: 2", "ours/idle-timeout: 300s, ours/health-check-retries: '2'"},
		{"aws-healthcheck-protocol: HTTP, aws-healthcheck-path: /up", "ours/health-check-path: /up"},
		{"aws-healthcheck-protocol: HTTP, aws-healthcheck-path: /up, aws-healthcheck-port: '10254'", ""},
	} {
		input := "apiVersion: v1\nkind: Service\nmetadata: {name: s, annotations: {" + spell.Replace(test.from) + "}}\nspec: {type: LoadBalancer, ports: [{port: 80}, {port: 443}]}"
		wantAt(t, input, "{"+spell.Replace(test.to)+"}", "metadata", "annotations")
		if _, err := servicespec.Parse(decoded[*corev1.Service](t, converted(t, input).Text)); err != nil {
			t.Errorf("%s: %v", test.from, err)
		}
	}
}

func TestSelectors(t *testing.T) {
	required := func(short string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: " + requirements(short) + "}]}}}"
	}
	const same = "the same"
	for _, test := range []struct{ kind, from, to, warning string }{
		{"Job", "nodeSelector: {karpenter.k8s.aws/instance-memory: '16384'}", "nodeSelector: {karpenter.k8s.oxide/instance-memory: '16'}", ""},
		{"Job", "nodeSelector: {topology.kubernetes.io/zone: eu-west-1a}", "nodeSelector: {}", "no longer ask"},
		{"Job", "nodeSelector: {topology.kubernetes.io/zone: east, karpenter.sh/capacity-type: reserved}", same, ""},
		{"Job", "nodeSelector: {kubernetes.io/arch: arm64}", same, "No node will match"},
		{"Job", "nodeSelector: {node.kubernetes.io/instance-type: m5.24xlarge}", "nodeSelector: {node.kubernetes.io/instance-type: 96-384}", "--max-instance-size"},
		{"Job", "containers: [{image: 123456789012.dkr.ecr.us-east-1.amazonaws.com/web}]", same, "imagePullSecrets"},
		{"Job", "containers: [{image: public.ecr.aws/nginx/nginx}]", same, ""},
		{"Job", "topologySpreadConstraints: [{topologyKey: failure-domain.beta.kubernetes.io/zone}]", same, "one zone"},
		{"Job", "containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]", same, "stay pending"},
		{"Job", required("aws/instance-category In c; aws/instance-generation Gt 4"), required("ours/instance-memory-per-cpu In 2"), "no longer ask"},
		{"Job", required("aws/instance-generation Gt 4"), "affinity: {nodeAffinity: {}}", "no longer ask"},
		{"Job", "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {matchExpressions: " + requirements("aws/instance-generation Gt 4") + "}}]}}",
			"affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: []}}", ""},
		{"DaemonSet", required("eks.amazonaws.com/compute-type NotIn fargate"), "affinity: {nodeAffinity: {}}", ""},
		{"DaemonSet", "nodeSelector: {karpenter.sh/capacity-type: spot, eks.amazonaws.com/nodegroup: a}", same, "would select more"},
	} {
		input := "apiVersion: apps/v1\nkind: " + test.kind + "\nspec: {template: {spec: {" + test.from + "}}}"
		got := wantAt(t, input, "{"+strings.Replace(test.to, same, test.from, 1)+"}", "spec", "template", "spec")
		if !strings.Contains(got, test.warning) || test.warning == "" && got != "" {
			t.Errorf("%s: the warnings are %q, want %q", test.from, got, test.warning)
		}
	}
}

func TestAnExportLosesWhatItsClusterFilledIn(t *testing.T) {
	const export = `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Service",
	"metadata": {"name": "s", "uid": "1", "resourceVersion": "2", "ownerReferences": [{"uid": "3"}], "labels": {"on": "yes", "n": "1"}, "finalizers": ["service.k8s.aws/resources"],
		"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}},
	"spec": {"type": "LoadBalancer", "clusterIP": "172.20.0.9", "ports": [{"port": 80, "nodePort": 30001}]}, "status": {}}]}`
	wantAt(t, export, `[{apiVersion: v1, kind: Service, metadata: {name: s, labels: {"on": "yes", "n": "1"}}, spec: {type: LoadBalancer, ports: [{port: 80}]}}]`, "items")
}

func TestWhatWouldFailInSilenceGetsAWarning(t *testing.T) {
	const overlay = "{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, spec: {%s}}"
	for input, want := range map[string]string{
		fmt.Sprintf(overlay, "price: '0.05'"):                                              "not dollars",
		fmt.Sprintf(overlay, "priceAdjustment: '-0.01'"):                                   "not dollars",
		fmt.Sprintf(overlay, "priceAdjustment: '-10%'"):                                    "featureGates.NodeOverlay=true",
		strings.Replace(pool("[]"), "{template:", "{replicas: 2, template:", 1):            "featureGates.StaticCapacity=true",
		"{apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {ingressClassName: alb}}": "needs AWS",
	} {
		if got := converted(t, input).Warnings; len(got) == 0 || !strings.Contains(got[0], want) {
			t.Errorf("%s: the warnings are %q, want %q first", input, got, want)
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                                        "holds no object",
		"a: 1\n---\nb: [\n":                                  "f.yaml:3:",
		class("") + "\n---\nname: x\n":                       "f.yaml:5: not a Kubernetes object",
		class("") + "\u2028---\u2028" + class(""):            "on a line of its own",
		"kind: {{ .Values.kind }}\n":                         "render it first",
		strings.Repeat("k: v\n", 10_001):                     "the limit is 10000",
		class(strings.Repeat("k: v,", 501)):                  "limit of 500 changes",
		"apiVersion: karpenter.sh/v1beta1\nkind: NodePool\n": "before Karpenter 1.0",
		"apiVersion: karpenter.sh/v1\nkind: NodePool\n":      "kustomize build",
	} {
		if _, err := try(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	pieces := []string{"\n", "\r", "\u2028", "\u0085", "\x1b", " ", "\t", "#", "---", "kind: Pod", "'", `"`, "{", ": ", "- ", "é", "🚀", "${A}", "yes"}
	want := decoded[v1alpha1.OxideNodeClass](t, converted(t, class("")).Text)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 8).Draw(t, "text"), "")
		input := strings.Replace(class(fmt.Sprintf("role: %q, %[1]q: 1, tags: {%[1]q: %[1]q}, userData: %q", text, "aws "+text)),
			"{name: c}", fmt.Sprintf("{name: c, annotations: {a: %q}}", text), 1)
		want.Annotations = map[string]string{"a": text}
		if diff := cmp.Diff(want, decoded[v1alpha1.OxideNodeClass](t, converted(t, input).Text)); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestACommentAnywhereSurvives(t *testing.T) {
	input := read(t, "testdata/aws.yaml")
	lines := strings.Split(strings.TrimSpace(input), "\n")
	for i, line := range lines {
		indent := line[:len(line)-len(strings.TrimLeft(line, " "))]
		for _, edited := range []string{line + " # Mine.", indent + "# Mine.\n" + line, line + "\n" + indent + "# Mine.\n"} {
			if strings.Contains(edited, "|\n") {
				continue // That is inside the script.
			}
			text := strings.Join(slices.Concat(lines[:i], []string{edited}, lines[i+1:]), "\n")
			if result, err := try(text); err != nil || strings.Count(result.Text, "# Mine.") != 1 {
				t.Errorf("%q: %v, and the comment is there %d times", edited, err, strings.Count(result.Text, "# Mine."))
			}
		}
	}
}
