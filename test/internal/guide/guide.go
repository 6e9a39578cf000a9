// Package guide reads the commands out of the manual, so that tests type what readers type.
package guide

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// The install guide, and its headings that have commands.
const (
	Install     = "docs/install.md"
	Build       = "2. Build the image and the plugin"
	Credentials = "3. Give the cluster its credentials"
	Charts      = "4. Install the charts"
	NodePool    = "5. Make a NodeClass and a NodePool"
	Try         = "6. Try it"
	Remove      = "Remove"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// Commands returns each statement of the shell blocks under a heading of a page.
func Commands(page, heading string) (commands []string, err error) {
	text, err := os.ReadFile(page)
	if err != nil {
		return nil, err
	}
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		script, err := syntax.NewParser().Parse(strings.NewReader(block[1]), page)
		if err != nil {
			return nil, err
		}
		for _, statement := range script.Stmts {
			commands = append(commands, block[1][statement.Pos().Offset():statement.End().Offset()])
		}
	}
	if len(commands) == 0 {
		return nil, fmt.Errorf("%s has no commands under %q", page, heading)
	}
	return commands, nil
}
