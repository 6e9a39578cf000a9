package convert

import (
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// object is a Kubernetes object that is being edited, and what was said of it.
type object struct {
	field
	changed  bool
	warnings []string
	remarks  int
}

// maxRemarks bounds the time for one object, as each remark is compared with those before it.
const maxRemarks = 500

func (o *object) apiVersion() string { return o.get("apiVersion").text() }
func (o *object) kind() string       { return o.get("kind").text() }
func (o *object) name() string       { return o.get("metadata", "name").text() }

func (o *object) group() string {
	if group, _, found := strings.Cut(o.apiVersion(), "/"); found {
		return group
	}
	return ""
}

func (o *object) String() string {
	return o.kind() + " " + strings.TrimPrefix(o.get("metadata", "namespace").text()+"/"+o.name(), "/")
}

// remark is why something was changed, or could not be.
type remark struct {
	text string
	// urgent remarks call for a decision or an action of the user's.
	urgent bool
}

func note(text string) remark    { return remark{text: text} }
func warning(text string) remark { return remark{text, true} }

func (o *object) warn(text string) {
	if !slices.Contains(o.warnings, text) {
		o.warnings = append(o.warnings, text)
	}
}

const (
	commentWidth  = 100
	notePrefix    = "# oxide: "
	warningPrefix = "# oxide: WARNING: "
	morePrefix    = "#   "
	wasPrefix     = "#   | "
)

// comment puts a remark above a field's key, followed by the fields that it is about as they were written.
func (o *object) comment(above field, r remark, was ...field) {
	if o.remarks++; o.remarks > maxRemarks {
		return
	}
	lines := []string{notePrefix}
	if r.urgent {
		lines[0] = warningPrefix
		o.warn(r.text)
	}
	for i, word := range strings.Fields(output.Plain(r.text)) {
		switch last := &lines[len(lines)-1]; {
		case i == 0:
			*last += word
		case len(*last)+len(word) < commentWidth:
			*last += " " + word
		default:
			lines = append(lines, morePrefix+word)
		}
	}
	for _, f := range was {
		for line := range strings.Lines(render(f)) {
			lines = append(lines, strings.TrimSpace(wasPrefix+line))
		}
	}
	for i, line := range lines {
		lines[i] = strings.Map(printable, line)
	}
	// Converting twice says nothing twice.
	if text := strings.Join(lines, "\n"); !strings.Contains(above.key.HeadComment, text) {
		above.key.HeadComment, o.changed = yamldoc.JoinComments(above.key.HeadComment, text), true
	}
}

// printable keeps out what would end a comment, such as Unicode's other line breaks.
func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

// drop turns children of a mapping or a list into a comment above it.
func (o *object) drop(parent field, r remark, children ...field) {
	if children = slices.DeleteFunc(children, func(f field) bool { return !f.exists() }); len(children) == 0 {
		return
	}
	o.comment(parent, r, children...)
	for _, child := range children {
		parent.replace(child)
	}
	o.changed = true
}

// render writes a field with the user's comments on it. A short item takes one line.
func render(f field) string {
	node := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{f.key, f.value}}
	if f.key == nil {
		item := *f.value
		if node = (&yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{&item}}); item.Kind == yaml.MappingNode && item.LineComment == "" {
			item.Style = yaml.FlowStyle
		}
	}
	prepare(node)
	text, _ := encode(node, false) // The nodes were parsed, so they can be written.
	return text
}
