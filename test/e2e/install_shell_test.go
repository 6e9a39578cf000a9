//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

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
}

func newReader(s *sim) *reader {
	helm.Require(s.t)
	plugin, err := s.Program("kubectl-oxide")
	s.must(err)
	charts, err := filepath.Abs(filepath.Join(repositoryRoot, "charts"))
	s.must(err)
	r := &reader{sim: s, home: s.t.TempDir(), kubelet: newKubelet(s)}
	s.must(os.Symlink(charts, filepath.Join(r.home, "charts")))
	r.env = []string{
		"HOME=" + r.home, "PATH=" + filepath.Dir(plugin) + string(os.PathListSeparator) + os.Getenv("PATH"),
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

// follow runs each command under a heading of a page.
func (r *reader) follow(page, heading string) {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(repositoryRoot, "docs", page))
	r.must(err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := shellBlock.FindAllStringSubmatch(section, -1)
	if len(blocks) == 0 {
		r.t.Fatalf("%s has no commands under %q", page, heading)
	}
	for _, block := range blocks {
		script, err := syntax.NewParser().Parse(strings.NewReader(block[1]), page)
		r.must(err)
		for _, statement := range script.Stmts {
			r.run(block[1][statement.Pos().Offset():statement.End().Offset()])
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

func (r *reader) try(command string) (string, error) {
	cmd := exec.CommandContext(r.t.Context(), "bash", "-euo", "pipefail", "-c", command)
	cmd.Dir, cmd.Env = r.home, r.env
	output, err := cmd.CombinedOutput()
	return string(output), err
}
