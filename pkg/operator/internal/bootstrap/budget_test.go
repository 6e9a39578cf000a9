package bootstrap

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"text/template"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// allocated returns the bytes that do asked for, on the heap and on the stack.
func allocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc + max(after.StackInuse, before.StackInuse) - before.StackInuse
}

const mostAllocated = 128 << 20

func TestARunawayTemplateIsStoppedWithLittleMemory(t *testing.T) {
	const long = `{{ $x := printf "%200000d" 1 }}`
	growing := func(pipeline string) string {
		return `{{ $x := "'<\\" }}{{ range 200 }}{{ $x = ` + pipeline + ` }}{{ end }}`
	}
	cases := map[string]overBudget{
		`{{ range 1000000000000 }}{{ end }}`:                                                                                                       errTooManySteps,
		`{{ range 1000000000000 }}{{ continue }}{{ end }}`:                                                                                         errTooManySteps,
		`{{ range 1000 }}{{ range 1000 }}{{ range 1000 }}{{ "" }}{{ end }}{{ end }}{{ end }}`:                                                      errTooManySteps,
		`{{ if false }}{{ else }}{{ with 1 }}{{ range 1000000000000 }}{{ end }}{{ end }}{{ end }}`:                                                 errTooManySteps,
		`{{ range .Disks }}{{ else }}{{ range 1000000000000 }}{{ end }}{{ end }}`:                                                                  errTooManySteps,
		`{{ block "a" . }}{{ range 1000000000000 }}{{ end }}{{ end }}`:                                                                             errTooManySteps,
		`{{ define "a" }}{{ with . }}{{ template "a" slice . 1 }}{{ template "a" slice . 1 }}{{ end }}{{ end }}{{ template "a" printf "%60d" 1 }}`: errTooManySteps,
		`{{ range 1 }}{{ template "template" }}{{ end }}`:                                                                                          errTooDeep,
		`{{ template "template" }}`:                                                                                                                errTooDeep,
		strings.Repeat(`{{range 1}}`, 1500) + `{{template "template"}}` + strings.Repeat(`{{end}}`, 1500):                                          errTooDeep,
		`{{ $x := printf "` + strings.Repeat("%999999[1]d", 2000) + `" 1 }}`:                                                                       errTooMuchText,
		`{{ $x := printf "` + strings.Repeat("%[1]*[1]d", 2000) + `" -999999 }}`:                                                                   errTooMuchText,
		`{{ $x := printf "%999999v" . }}`:                                                                                                          errTooMuchText,
		long + `{{ $y := printf "` + strings.Repeat("%[1]s", 5000) + `" $x }}`:                                                                     errTooMuchText,
		long + `{{ $y := print` + strings.Repeat(" $x", 10000) + ` }}`:                                                                             errTooMuchText,
		long + `{{ range 10000 }}{{ $y := join $x $.KubeletFlags }}{{ end }}`:                                                                      errTooMuchText,
		`{{ $x := indent 32768 "` + strings.Repeat(`\n`, 15000) + `" }}`:                                                                           errTooMuchText,
	}
	for _, pipeline := range []string{
		"print $x $x", "println $x $x", `printf "%s%s" $x $x`, "html $x $x", "js $x", "urlquery $x $x", "shellQuote $x", "toJSON $x", "base64 $x",
	} {
		cases[growing(pipeline)] = errTooMuchText
	}
	for text, want := range cases {
		var err error
		bytes := allocated(func() { _, err = render(v1alpha1.FamilyCustom, join{base: []byte(text)}, 0) })
		if fault, ok := errors.AsType[*InvalidError](err); !ok || fault.Message != "the template "+string(want) || bytes > mostAllocated {
			t.Errorf("%.100s: got %.200v after %d MiB, want %q", text, err, bytes>>20, want)
		}
	}
}

func TestTheBudgetChangesNoOutput(t *testing.T) {
	data := templateData{NodeName: "a<b", Labels: map[string]string{"a": "1", "b": "2"}, UserData: strings.Repeat("x", 20000)}
	for range 100 {
		data.SSHKeys = append(data.SSHKeys, strings.Repeat("k", 300))
	}
	for _, text := range []string{
		`{{ range $k, $v := .Labels -}} {{ $k }}={{ $v }} {{- else }}none{{ end }}`,
		`{{ range $i := 10 }}{{ if eq $i 1 }}{{ continue }}{{ else if eq $i 3 }}{{ break }}{{ end }}{{ $i }}{{ end }}`,
		`{{ define "a" }}{{ with . }}{{ . }} {{ template "a" slice . 1 }}{{ end }}{{ end }}{{ template "a" "abcdef" }}`,
		`{{ printf "%-8s|%03d|%*d|%[1]q|%T|%5v|100%%" .NodeName 7 4 2 .Labels }}{{ print nil 1 }}{{ html .NodeName }}{{ js .NodeName }}{{ urlquery .NodeName }}`,
		`{{ $all := "" }}{{ range .SSHKeys }}{{ $all = printf "%s%s\n" $all . }}{{ end }}{{ $all }}`,
		`{{ range 10000 }}{{ if false }}a{{ end }}{{ end }}{{ .UserData }}`,
		strings.Repeat("a{{1}}", 5400),
	} {
		var got, want strings.Builder
		err := errors.Join(executeTemplate(&got, text, data), template.Must(template.New("").Parse(text)).Execute(&want, data))
		if err != nil || got.String() != want.String() {
			t.Errorf("%.100s: got %.100q (%v), want %.100q", text, &got, err, &want)
		}
	}
	if err := executeTemplate(&strings.Builder{}, "{{ step -1000000 }}", data); err == nil {
		t.Error("a template can call the budget's own functions")
	}
}

func TestACloudConfigIsCheckedWithLittleMemory(t *testing.T) {
	repeats := "{" + strings.Repeat("a,", 15000) + "}"
	for config, want := range map[string]string{
		repeats:                                 "no repeated key (line 2)",
		"<<: " + repeats:                        "no repeated key (line 2)",
		"runcmd: " + repeats:                    "must be a list",
		"a: &a {<<: *a}\n<<: *a":                "no repeated key",
		"a: &a {power_state: {}}\n<<: [*a, *a]": "power_state",
		"a: &a {runcmd: a}\nb: &b []\n<<: *a\nruncmd: *b": "",
	} {
		var err error
		bytes := allocated(func() { err = checkCloudConfig([]byte("#cloud-config\n" + config)) })
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) || bytes > mostAllocated {
			t.Errorf("%.60s: got %v after %d MiB, want %q", config, err, bytes>>20, want)
		}
	}
}
