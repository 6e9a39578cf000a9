package convert

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
)

// document is one YAML document of the input.
type document struct {
	source, text string
	// tree is nil if there are only comments.
	tree    *yaml.Node
	objects []*object
	// compactLists is whether its lists begin right below their keys, as kubectl writes them.
	compactLists bool
}

// Files are often kept before envsubst has seen them, and [${ZONE}] is not YAML. So until the output is written, the
// braces of a variable are brackets that mean nothing to YAML.
var (
	variable       = regexp.MustCompile(`\$\{([A-Za-z_][\w.:=/-]*)\}`)
	maskedVariable = regexp.MustCompile(`\$⟦([A-Za-z_][\w.:=/-]*)⟧`)
)

func mask(text string) string   { return variable.ReplaceAllString(text, "$$⟦${1}⟧") }
func unmask(text string) string { return maskedVariable.ReplaceAllString(text, "$${${1}}") }

func hasVariable(text string) bool { return strings.Contains(text, "$") }

var marker = regexp.MustCompile(`^---(\s|$)`)

func readDocuments(reader *yamldoc.Reader, name string, in io.Reader) ([]*document, error) {
	text, err := reader.Text(name, in)
	if err != nil {
		return nil, err
	}
	text = mask(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text))
	roots, err := reader.Parse(name, text)
	if err == nil && slices.ContainsFunc(roots, hasComplexKey) {
		err = fmt.Errorf("%s has a mapping where a key should be", name)
	}
	if err != nil && strings.Contains(text, "{{") {
		return nil, fmt.Errorf("%w. If it is a template, render it first, as with helm template", err)
	}
	if err != nil {
		return nil, err
	}
	// Each document is parsed again by itself, or the library would hand comments to its neighbours.
	documents, unparsed := split(name, text), len(roots)
	for _, d := range documents {
		if err := d.parse(); err != nil {
			return nil, fmt.Errorf("%s: %w", d.source, err)
		}
		if d.tree != nil {
			unparsed--
		}
	}
	if unparsed > 0 {
		return nil, fmt.Errorf("%s has a document that kubectl would not find: put --- on a line of its own before each", name)
	}
	return documents, nil
}

// hasComplexKey finds what {{ .Values.name }} is to YAML.
func hasComplexKey(node *yaml.Node) bool {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.MappingNode || hasComplexKey(child) {
			return true
		}
	}
	return false
}

// split cuts the text before each document marker, as kubectl does.
func split(name, text string) []*document {
	var documents []*document
	start, end, startLine, line := 0, 0, 1, 1
	cut := func() {
		if end > start {
			documents = append(documents, &document{source: fmt.Sprintf("%s:%d", name, startLine), text: strings.TrimSuffix(text[start:end], "\n") + "\n"})
		}
		start, startLine = end, line
	}
	for content := range strings.Lines(text) {
		if marker.MatchString(content) {
			cut()
		}
		end, line = end+len(content), line+1
	}
	cut()
	return documents
}

func (d *document) parse() error {
	var tree yaml.Node
	err := yaml.Unmarshal([]byte(d.text), &tree)
	if err != nil || len(tree.Content) == 0 || tree.Content[0].ShortTag() == "!!null" {
		return err
	}
	d.compactLists = !indentsLists(&tree)
	yamldoc.Expand(&tree)
	d.tree = &tree
	d.objects, err = objectsIn(tree.Content[0])
	return err
}

func (d *document) write(out *strings.Builder) (err error) {
	text := d.text
	if slices.ContainsFunc(d.objects, func(o *object) bool { return o.changed }) {
		if text, err = d.encode(); err != nil {
			return err
		}
	}
	// kubectl takes input that begins with a brace for JSON throughout.
	if !marker.MatchString(text) && (out.Len() > 0 || strings.HasPrefix(strings.TrimSpace(text), "{")) {
		out.WriteString("---\n")
	}
	out.WriteString(text)
	return nil
}

func (d *document) encode() (string, error) {
	root := d.tree.Content[0]
	if root.Style&yaml.FlowStyle != 0 {
		restyleJSON(root)
	}
	prepare(root)
	text, err := encode(d.tree, d.compactLists)
	if err != nil {
		return "", err
	}
	var written yaml.Node
	if err := yaml.Unmarshal([]byte(text), &written); err != nil || !sameData(d.tree, &written) {
		return "", errors.New("this document cannot be written again without changing its meaning: simplify its comments and multi-line values")
	}
	return text, nil
}

func encode(node *yaml.Node, compactLists bool) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if compactLists {
		encoder.CompactSeqIndent()
	}
	err := errors.Join(encoder.Encode(node), encoder.Close())
	return text.String(), err
}

func sameData(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && (a.Value == b.Value || a.ShortTag() == "!!null") && slices.EqualFunc(a.Content, b.Content, sameData)
}

// indentsLists reports whether the user sets a list further in than its key.
func indentsLists(node *yaml.Node) bool {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && child.Kind == yaml.SequenceNode && i%2 == 1 {
			if key := node.Content[i-1]; child.Style == 0 && child.Line > key.Line && child.Column > key.Column {
				return true
			}
		}
		if indentsLists(child) {
			return true
		}
	}
	return false
}

// restyleJSON makes room for comments.
func restyleJSON(node *yaml.Node) {
	if node.Style &^= yaml.FlowStyle; node.Tag == "!!str" && !hasVariable(node.Value) {
		node.Style = scalar(node.Value).Style
	}
	for _, child := range node.Content {
		restyleJSON(child)
	}
}

// prepare avoids the forms that the library writes wrongly, and reports whether the tree has a comment.
func prepare(node *yaml.Node) (commented bool) {
	if node.Style&yaml.FoldedStyle != 0 {
		node.Style = yaml.LiteralStyle
	}
	if strings.Contains(node.Value, "\n") && strings.ContainsAny(node.Value[:1], " \t\n") {
		node.Style = yaml.DoubleQuotedStyle
	}
	for i, child := range node.Content {
		commented = prepare(child) || commented
		if node.Kind == yaml.MappingNode && i%2 == 1 && child.Kind != yaml.ScalarNode {
			liftLineComment(node.Content[i-1], child)
		}
	}
	if commented {
		node.Style &^= yaml.FlowStyle
	}
	return commented || node.HeadComment+node.LineComment+node.FootComment != ""
}

// liftLineComment moves a comment above its key if the collection beside it no longer has the form that it had.
func liftLineComment(key, value *yaml.Node) {
	misplaced := &value.LineComment
	if value.Style&yaml.FlowStyle != 0 || len(value.Content) == 0 {
		misplaced = &key.LineComment
	}
	key.HeadComment, *misplaced = yamldoc.JoinComments(key.HeadComment, *misplaced), ""
}
