//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

const (
	repositoryRoot = "../.."
	testRegistry   = "registry.example/platform"
)

// reader is someone at a shell who types the commands of a page of the manual.
// Their home has the charts and a login of the Oxide CLI.
type reader struct {
	*sim
	home    string
	env     []string
	kubelet *kubelet
	// assignments are the page's shell variables so far, which each later command's shell sets again.
	assignments string
}

func newReader(s *sim) *reader {
	helm.Require(s.t)
	plugin, err := s.Program("kubectl-oxide")
	s.must(err)
	charts, err := filepath.Abs(filepath.Join(repositoryRoot, "charts"))
	s.must(err)
	r := &reader{sim: s, home: s.t.TempDir(), kubelet: newKubelet(s)}
	s.must(os.Symlink(charts, filepath.Join(r.home, "charts")))
	// A simulated floating IP leads nowhere, so curl only notes its arguments.
	s.must(os.WriteFile(filepath.Join(r.home, "curl"), []byte("#!/bin/sh\necho \"$@\" >\"$HOME/curled\"\n"), 0o700))
	r.env = []string{
		"HOME=" + r.home, "PATH=" + strings.Join([]string{r.home, filepath.Dir(plugin), os.Getenv("PATH")}, string(os.PathListSeparator)),
		"KUBECONFIG=" + s.Kubeconfig, "PROJECT=" + s.Rack.Project(), "REGISTRY=" + testRegistry,
	}
	r.logIn(s.Rack.Token())
	return r
}

func (r *reader) logIn(token string) {
	dir := filepath.Join(r.home, ".config", "oxide")
	r.must(os.MkdirAll(dir, 0o700))
	r.must(os.WriteFile(filepath.Join(dir, "credentials.toml"), fmt.Appendf(nil, "[profile.sim]\nhost = %q\ntoken = %q\n", r.RackURL, token), 0o600))
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

func shellBlocks(t *testing.T, page, heading string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repositoryRoot, "docs", page))
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range shellBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no commands under %q: %v", page, heading, err)
	}
	return blocks
}

// follow runs each command under a heading of a page.
func (r *reader) follow(page, heading string) {
	r.t.Helper()
	r.assignments = ""
	for _, block := range shellBlocks(r.t, page, heading) {
		script, err := syntax.NewParser().Parse(strings.NewReader(block), page)
		r.must(err)
		for _, statement := range script.Stmts {
			command := block[statement.Pos().Offset():statement.End().Offset()]
			r.run(command)
			if call, ok := statement.Cmd.(*syntax.CallExpr); ok && len(call.Args) == 0 {
				r.assignments += command + "\n"
			}
		}
	}
}

// run lets the kubelet catch up after the command.
func (r *reader) run(command string) {
	r.t.Helper()
	r.kubelet.checkRoles()
	output, err := r.try(command)
	r.t.Logf("$ %s\n%s", command, output)
	r.must(err)
	r.kubelet.sync()
}

// try lets the kubelet run Jobs during the command, since Helm waits for its hooks.
func (r *reader) try(command string) (string, error) {
	var output strings.Builder
	cmd := exec.CommandContext(r.t.Context(), "bash", "-euo", "pipefail", "-c", r.assignments+command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.home, r.env, &output, &output
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	for {
		select {
		case err := <-ended:
			return output.String(), err
		case <-time.After(pollInterval):
			r.kubelet.runJobs()
		}
	}
}
