// Package yamldoc parses the YAML that users hand to the plugin and the simulator, within stated limits.
//
// A limit on bytes is not enough. The library spends hundreds of bytes on each value, compares every key of a mapping
// with every other, and follows an alias as often as it is used. So values are counted before the text is parsed, and
// the tree is measured, with its aliases spelled out, before anything decodes it.
package yamldoc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits bound some input.
type Limits struct {
	// Bytes and Entries, which are keys and list items, are for all that one [Reader] reads.
	Bytes, Entries int
	// Keys is for one mapping, and Items for one list.
	Keys, Items int
}

// maxDepth is several times that of the deepest CRDs.
const maxDepth = 200

// Reader reads files that share its limits.
type Reader struct {
	Limits
	read   int
	parsed size
}

// Text returns the input as UTF-8 with no byte order mark. Messages call it name.
func (r *Reader) Text(name string, in io.Reader) (string, error) {
	var text strings.Builder
	n, err := io.Copy(&text, io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), int64(r.Bytes-r.read)+1))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", name, err)
	}
	if r.read += int(n); r.read > r.Bytes {
		return "", fmt.Errorf("%s: the input is larger than the limit of %d MiB", name, r.Bytes>>20)
	}
	return joinSurrogates(text.String()), nil
}

// jsonEscapes matches a surrogate pair, and an escaped backslash so that it does not begin one.
var jsonEscapes = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

// joinSurrogates spells out the emoji and the like that JSON escapes as pairs, which YAML refuses.
func joinSurrogates(text string) string {
	if !strings.Contains(text, `\u`) || !json.Valid([]byte(text)) {
		return text
	}
	return jsonEscapes.ReplaceAllStringFunc(text, func(escape string) string {
		if escape != `\\` {
			_ = json.Unmarshal([]byte(`"`+escape+`"`), &escape) // The whole text is valid.
		}
		return escape
	})
}

// Parse returns the root of each document that is not empty.
func (r *Reader) Parse(name, text string) ([]*yaml.Node, error) {
	if r.parsed.entries+separators(text) > r.Entries {
		return nil, fmt.Errorf("%s: the input is over the limit of %d keys and list items, counting each comma as one", name, r.Entries)
	}
	var roots []*yaml.Node
	m := meter{Limits: r.Limits, anchors: map[*yaml.Node]size{}}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w (this is not valid YAML: look for tabs, no-break spaces, wrong indentation or stray text)", Locate(name, err))
		}
		measured, err := m.measure(&document)
		if err == nil {
			r.parsed = r.parsed.plus(measured)
			err = m.check(&document, r.parsed)
		}
		if err != nil {
			return nil, Locate(name, err)
		}
		if root := document.Content[0]; root.ShortTag() != "!!null" {
			roots = append(roots, root)
		}
	}
}

// separators counts the characters that can begin a key or a list item, wherever they stand.
func separators(text string) int {
	n := 0
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{':
			n++
		case ':', '-', '?':
			// White space, or the first byte of one of Unicode's line breaks.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] == 0xc2 || text[i+1] == 0xe2 {
				n++
			}
		}
	}
	return n
}

// Locate turns the library's "line 3: text" into "name:3: text".
func Locate(name string, err error) error {
	const shown = 20
	if err == nil {
		return nil
	}
	messages := []string{strings.TrimPrefix(err.Error(), "yaml: ")}
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		messages = typeErr.Errors
	}
	if len(messages) > shown {
		messages = append(messages[:shown:shown], fmt.Sprintf("and %d more mistakes", len(messages)-shown))
	}
	var all []error
	for _, message := range messages {
		if rest, ok := strings.CutPrefix(message, "line "); ok {
			all = append(all, fmt.Errorf("%s:%s", name, rest))
		} else {
			all = append(all, fmt.Errorf("%s: %s", name, message))
		}
	}
	return errors.Join(all...)
}
