// Package check judges whether a project and a cluster are fit for the two controllers.
//
// People run it when something is already wrong, so it goes on past what it cannot read: a rack or a cluster that is out
// of reach is one more finding. Every warning and failure carries its fix.
package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// Level is how bad a finding is.
type Level string

// The levels. Skipped means that the check could not be made or does not apply yet.
const (
	OK      Level = "ok"
	Skipped Level = "skip"
	Warning Level = "warn"
	Failure Level = "fail"
)

// Finding is one result of one check. A warning and a failure always have a fix.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// findings collects the results of one check.
type findings struct {
	check string
	all   []Finding
}

// add drops a repeat, such as the warning of one open rule from each Service behind it.
func (f *findings) add(level Level, fix, format string, args ...any) {
	if finding := (Finding{f.check, level, fmt.Sprintf(format, args...), fix}); !slices.Contains(f.all, finding) {
		f.all = append(f.all, finding)
	}
}

// orOK returns what was found, or else says that all is well.
func (f *findings) orOK(format string, args ...any) []Finding {
	if len(f.all) == 0 {
		f.add(OK, "", format, args...)
	}
	return f.all
}

func one(check string, level Level, fix, format string, args ...any) []Finding {
	return []Finding{{check, level, fmt.Sprintf(format, args...), fix}}
}

// Report is the result of all checks.
type Report struct {
	Findings []Finding `json:"findings"`
	Failures int       `json:"failures"`
	Warnings int       `json:"warnings"`
}

func (r *Report) add(groups ...[]Finding) {
	for _, finding := range slices.Concat(groups...) {
		r.Findings = append(r.Findings, finding)
		switch finding.Level {
		case Failure:
			r.Failures++
		case Warning:
			r.Warnings++
		}
	}
}

var styles = map[Level]output.Style{OK: output.Green, Skipped: output.Dim, Warning: output.Yellow, Failure: output.Red}

// Print writes a line for each finding, and its fix below it.
func (r Report) Print(page *output.Page) {
	const checkWidth = 14
	for _, finding := range r.Findings {
		level := string(finding.Level)
		if finding.Fix != "" {
			level = strings.ToUpper(level)
		}
		page.Linef("%s  %-*s  %s", page.Styled(styles[finding.Level], fmt.Sprintf("%-4s", level)), checkWidth, finding.Check, output.Plain(finding.Message))
		if finding.Fix != "" {
			page.Linef("%*s  %s %s", checkWidth+6, "", page.Styled(output.Bold, "Fix:"), output.Plain(finding.Fix))
		}
	}
	page.Linef("\n%s, %s.", output.Count(r.Failures, "failure"), output.Count(r.Warnings, "warning"))
}
