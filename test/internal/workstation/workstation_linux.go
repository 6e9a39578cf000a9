// Package workstation is the shell of someone who installs the product on a cluster of real guests.
//
// It has a checkout, a login of the Oxide CLI and the site's registry, and is outside the VPC. Its checkout is an
// overlay on the real one, so whatever a command writes there is gone when the process ends.
package workstation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
)

// Registry is the value of REGISTRY.
const Registry = "localhost:5000/platform"

// Workstation keeps its variables from one command to the next.
type Workstation struct {
	Checkout string

	cluster *cluster.Cluster
	home    string
	shell   *interp.Runner
	screen  io.Writer
}

// BareCluster describes a cluster of real guests that has one control-plane node, and nothing of ours.
func BareCluster(checkout string) (cluster.Options, error) {
	config, err := rack.LoadConfig(filepath.Join(checkout, "kwok", "examples", "racks", "one-fixed-node.yaml"))
	return cluster.Options{Rack: &config, RealGuests: &cluster.RealGuests{}, Without: cluster.CRDs | cluster.Provider | cluster.CCM}, err
}

// New shows commands and their output on a screen. The process must have called [cluster.Isolate].
func New(c *cluster.Cluster, checkout string, screen io.Writer) (w *Workstation, err error) {
	w = &Workstation{cluster: c, screen: screen}
	if w.home, err = os.MkdirTemp("", "home-"); err != nil {
		return nil, err
	}
	w.Checkout = filepath.Join(w.home, "checkout")
	if err := w.mount(checkout); err != nil {
		return nil, fmt.Errorf("laying an overlay on the checkout: %w", err)
	}
	// A new home must not cost Go its caches, and no other variable may lead a command to a real rack or cluster.
	env := []string{
		"HOME=" + w.home, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir(), "GOPROXY=off",
		"KUBECONFIG=" + c.Kubeconfig, "PROJECT=" + c.Rack.Project(), "REGISTRY=" + Registry,
		// Under sudo, the checkout is somebody else's.
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*",
	}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "GOSUMDB", "GONOSUMDB"} {
		value, err := exec.Command("go", "env", name).Output()
		if err != nil {
			return nil, fmt.Errorf("go env: %w", err)
		}
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	w.shell, err = interp.New(interp.Env(expand.ListEnviron(env...)), interp.Dir(w.Checkout), interp.Params("-u", "-o", "pipefail"))
	return w, errors.Join(err, w.LogIn(c.Rack.Token()))
}

func (w *Workstation) mount(checkout string) error {
	lower, err := filepath.Abs(checkout)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", w.home, "tmpfs", 0, "mode=700"); err != nil {
		return err
	}
	upper, work := filepath.Join(w.home, ".upper"), filepath.Join(w.home, ".work")
	if err := errors.Join(os.Mkdir(upper, 0o700), os.Mkdir(work, 0o700), os.Mkdir(w.Checkout, 0o700)); err != nil {
		return err
	}
	return unix.Mount("overlay", w.Checkout, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", lower, upper, work))
}

// Close discards the home and the checkout.
func (w *Workstation) Close() { _ = unix.Unmount(w.home, unix.MNT_DETACH) }

// LogIn leaves what `oxide auth login` would.
func (w *Workstation) LogIn(token string) error {
	dir := filepath.Join(w.home, ".config", "oxide")
	profile := fmt.Appendf(nil, "[profile.sim]\nhost = %q\ntoken = %q\n", w.cluster.RackURL, token)
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "credentials.toml"), profile, 0o600))
}

// Follow types the commands under headings of the install guide, and returns the output of the last.
func (w *Workstation) Follow(ctx context.Context, headings ...string) (output string, err error) {
	for _, heading := range headings {
		commands, err := guide.Commands(filepath.Join(w.Checkout, guide.Install), heading)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(w.screen, "\n## %s\n", heading)
		for _, command := range commands {
			if output, err = w.Run(ctx, command); err != nil {
				return output, err
			}
		}
	}
	return output, nil
}

// Run types a command, and returns its standard output.
func (w *Workstation) Run(ctx context.Context, command string) (string, error) {
	fmt.Fprintf(w.screen, "$ %s\n", command)
	script, err := syntax.NewParser().Parse(strings.NewReader(command), "")
	if err != nil {
		return "", err
	}
	var output bytes.Buffer
	if err := interp.StdIO(nil, io.MultiWriter(&output, w.screen), w.screen)(w.shell); err != nil {
		return "", err
	}
	for _, statement := range script.Stmts {
		if err := w.shell.Run(ctx, statement); err != nil {
			return output.String(), fmt.Errorf("%s: %w", command, err)
		}
	}
	return output.String(), nil
}
