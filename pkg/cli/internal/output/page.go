package output

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"golang.org/x/term"
)

// Style is a terminal's code for a colour or a weight.
type Style string

// The styles in use.
const (
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Page collects text for a person to read.
type Page struct {
	text   bytes.Buffer
	styled bool
}

func newPage(w io.Writer) *Page {
	return &Page{styled: IsTerminal(w) && os.Getenv("NO_COLOR") == ""}
}

// IsTerminal reports whether a person is looking at w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Linef adds a line. Text from a cluster or a rack goes through Plain first.
func (p *Page) Linef(format string, args ...any) { fmt.Fprintf(&p.text, format+"\n", args...) }

// Heading starts a section.
func (p *Page) Heading(title string) {
	if p.text.Len() > 0 {
		p.Linef("")
	}
	p.Linef("%s", p.Styled(Bold, Plain(title)))
}

// Table adds indented rows with their columns lined up.
func (p *Page) Table(rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Plain(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.Linef("  %s", strings.TrimRight(line, " \n"))
	}
}

// Styled returns text in a style, if the page goes to a terminal.
func (p *Page) Styled(style Style, text string) string {
	if !p.styled {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Plain puts text on one line with no control character, so that an Event cannot rewrite a terminal or leave a comment.
func Plain(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// Comment writes each line as a YAML comment.
func Comment(w io.Writer, lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(w, strings.TrimSpace("# "+Plain(line)))
	}
}
