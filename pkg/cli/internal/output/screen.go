package output

import (
	"bytes"
	"io"
)

// Screen shows a report again when it has changed: in place on a terminal, and else after the last.
type Screen struct {
	Out    io.Writer
	Format Format

	last      []byte
	disturbed bool
}

// Show writes the report, unless it reads as the last did.
func (s *Screen) Show(report Report) error {
	page := newPage(s.Out)
	if s.Format == Text {
		report.Print(page)
	} else if err := s.Format.Encode(&page.text, report); err != nil {
		return err
	}
	if bytes.Equal(page.text.Bytes(), s.last) && !s.disturbed {
		return nil
	}
	var lead string
	switch {
	case s.Format == Text && IsTerminal(s.Out):
		lead = "\x1b[H\x1b[2J"
	case s.Format != JSON && s.last != nil:
		lead = "---\n"
	}
	s.last, s.disturbed = page.text.Bytes(), false
	_, err := io.WriteString(s.Out, lead+page.text.String())
	return err
}

// Disturb makes the next report show even if it has not changed, as after a warning that it makes obsolete.
func (s *Screen) Disturb() { s.disturbed = true }
