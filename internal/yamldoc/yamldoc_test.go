package yamldoc

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var small = Limits{Bytes: 1 << 20, Entries: 1000, Keys: 10, Items: 20}

func (r *Reader) load(text string) ([]*yaml.Node, error) {
	text, err := r.Text("f", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return r.Parse("f", text)
}

func TestInputPastALimitIsRefusedByName(t *testing.T) {
	laughs := "- &a0 [x, x]\n"
	for i := range 18 {
		laughs += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, test := range map[string]struct{ text, want string }{
		"bytes":         {strings.Repeat("x", 1<<20+1), "f: the input is larger than the limit of 1 MiB"},
		"flow entries":  {"[" + strings.Repeat("1,", 1001), "limit of 1000 keys and list items"},
		"block entries": {strings.Repeat("-\n", 1001), "limit of 1000 keys and list items"},
		"other breaks":  {strings.Repeat("-\u2028", 1001), "limit of 1000 keys and list items"},
		"documents":     {strings.Repeat("---\n", 1001), "limit of 1000 keys and list items"},
		"keys":          {"\n" + strings.Repeat("k: v\n", 11), "f:2: this mapping has 11 keys, and the limit is 10"},
		"items":         {strings.Repeat("- v\n", 21), "f:1: this list has 21 items, and the limit is 20"},
		"depth":         {strings.Repeat("[", 300) + strings.Repeat("]", 300), "deeper than the limit of 200"},
		"many aliases":  {laughs, "aliases spelled out, the input is over the limit of 1000"},
		"large aliases": {"[&a " + strings.Repeat("x", 1<<19) + ", *a, *a]", "aliases spelled out, the input is larger than the limit of 1 MiB"},
		"a cycle":       {"a: &a {b: *a}", `f:1: the anchor "a" contains itself`},
	} {
		if _, err := (&Reader{Limits: small}).load(test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestFilesShareTheLimits(t *testing.T) {
	for _, text := range []string{strings.Repeat("x", 600<<10), strings.Repeat("---\n[a, b, c, d, e]\n", 100)} {
		r := Reader{Limits: small}
		if _, err := r.load(text); err != nil {
			t.Fatal(err)
		}
		if _, err := r.load(text); err == nil {
			t.Errorf("%.20q is accepted twice", text)
		}
	}
}

func TestExpandSpellsOutAliasesAndMerges(t *testing.T) {
	roots, err := (&Reader{Limits: small}).load("a: &a {x: 1, z: 1}\nb: &b {<<: *a, x: 2}\nc:\n  # Why.\n  <<: [*b, {x: 3, w: 3}]\nd: *a\n")
	if err != nil {
		t.Fatal(err)
	}
	Expand(roots[0])
	roots[0].Content[1].Content[1].Value = "9"
	got, err := yaml.Marshal(roots[0])
	if want := "a: {x: 9, z: 1}\nb: {z: 1, x: 2}\nc:\n    # Why.\n    z: 1\n    x: 2\n    w: 3\nd: {x: 1, z: 1}\n"; err != nil || string(got) != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestHugeQuantitiesAreRefused(t *testing.T) {
	for text, huge := range map[string]bool{"1e999999999": true, "1E-0001000": true, strings.Repeat("9", 129): true, "1e999": false, "8Ei": false} {
		if _, err := ParseQuantity(text); errors.Is(err, ErrHugeQuantity) != huge {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestJSONsSurrogatePairsAreRead(t *testing.T) {
	reader := Reader{Limits: Limits{Bytes: 1000, Entries: 10, Keys: 10, Items: 10}}
	text, err := reader.Text("f.json", strings.NewReader(`["\ud83d\ude80 \u00e9 \\ud83d\\ude80"]`))
	if err != nil {
		t.Fatal(err)
	}
	roots, err := reader.Parse("f.json", text)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := roots[0].Content[0].Value, `🚀 é \ud83d\ude80`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
