package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

const (
	testHost  = "http://127.0.0.1"
	clusterID = "our-cluster"
)

// world is a rack, a kubeadm cluster with no Nodes, and a user whose environment names both.
type world struct {
	*oxidetest.Env
	t    *testing.T
	ctx  context.Context
	kube client.WithWatch
	// stdin is what the user types, and between is called whenever the plugin waits.
	stdin   io.Reader
	between func()
	// kubeWrites records the plugin's writes to the cluster, and tokens every secret that it must not show.
	kubeWrites, tokens []string
	// proxyStats is what the pod of any proxy answers.
	proxyStats string
}

func newWorld(t *testing.T, changes ...func(*rack.Config)) *world {
	w := &world{Env: oxidetest.New(t, changes...), t: t, ctx: t.Context(), stdin: strings.NewReader(""), between: func() {}}
	w.kube = kubetest.NewClient(systemNamespace(), configMap("kube-system", "kubeadm-config", nil))
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OXIDE_") && name != "OXIDE_OPENAPI" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("OXIDE_HOST", testHost)
	t.Setenv("OXIDE_PROJECT", w.Rack.Project())
	w.useToken(w.Rack.Token())
	t.Chdir(t.TempDir())
	return w
}

func (w *world) useToken(token string) {
	w.tokens = append(w.tokens, token)
	w.t.Setenv("OXIDE_TOKEN", token)
}

// newToken adds a user whose token lasts for the given time, or for ever.
func (w *world) newToken(roles rack.Roles, life time.Duration) string {
	var expires time.Time
	if life != 0 {
		expires = w.Clock.Now().Add(life)
	}
	w.tokens = append(w.tokens, w.Rack.AddToken(roles, expires))
	return w.tokens[len(w.tokens)-1]
}

var enoughRoles = rack.Roles{Silo: rack.Viewer, Project: rack.LimitedCollaborator}

func (w *world) must(err error) {
	w.t.Helper()
	oxidetest.Must(w.t, err)
}

func (w *world) add(objects ...client.Object) {
	w.t.Helper()
	for _, object := range objects {
		w.must(w.kube.Create(w.t.Context(), object))
	}
}

func (w *world) write(path, text string) string {
	w.t.Helper()
	w.must(os.MkdirAll(filepath.Dir(path), 0o700))
	w.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (w *world) read(path string) string {
	w.t.Helper()
	text, err := os.ReadFile(path)
	w.must(err)
	return string(text)
}

// hurriedClock lets the time that is waited for pass at once.
type hurriedClock struct {
	*clocktesting.FakeClock
	between func()
}

func (c hurriedClock) After(d time.Duration) <-chan time.Time {
	c.between()
	defer c.Step(d)
	return c.FakeClock.After(d)
}

func (w *world) dialKube(time.Duration) (client.Client, error) {
	if w.kube == nil {
		return nil, errors.New("the cluster is out of reach")
	}
	note := func(verb string, object client.Object) {
		w.kubeWrites = append(w.kubeWrites, verb+" "+object.GetName())
	}
	return interceptor.NewClient(w.kube, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.CreateOption) error {
			note("create", o)
			return c.Create(ctx, o, opts...)
		},
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.UpdateOption) error {
			note("update", o)
			return c.Update(ctx, o, opts...)
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, p client.Patch, opts ...client.PatchOption) error {
			note("patch", o)
			return c.Patch(ctx, o, p, opts...)
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.DeleteOption) error {
			note("delete", o)
			return c.Delete(ctx, o, opts...)
		},
	}), nil
}

// outcome is what a user sees of one command.
type outcome struct {
	t              *testing.T
	code           int
	stdout, stderr string
}

// run runs a command line. Every run checks that no token is shown, and that only a command that is meant to writes anything.
func (w *world) run(args ...string) outcome {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	a := newApp("test", genericiooptions.IOStreams{In: w.stdin, Out: &stdout, ErrOut: &stderr})
	a.clock, a.dialKube = hurriedClock{w.Clock, w.between}, w.dialKube
	a.proxyStats = func(context.Context, *corev1.Pod) ([]byte, error) { return []byte(w.proxyStats), nil }
	a.rackOptions = append(a.rackOptions, oxide.WithTransport(racktest.Transport(w.t, w.Rack)), oxide.WithReadRetries(0))
	a.rackQPS = 0
	w.Rack.ResetRequests()
	w.kubeWrites = nil
	o := outcome{w.t, a.run(w.ctx, args), stdout.String(), stderr.String()}

	for _, token := range w.tokens {
		if strings.Contains(o.stdout+o.stderr, token) {
			w.t.Errorf("%v shows a token", args)
		}
	}
	onlyLooks := slices.Contains(args, "--dry-run") || slices.Contains(args, "--list") || o.code == exitRefused || o.code == exitUsage
	if writes := w.Rack.Requests().From("kubectl-oxide").Writes(); (!slices.Contains([]string{"teardown", "snapshot", "pause", "resume", "hand-over"}, args[0]) || onlyLooks) && writes.Total()+len(w.kubeWrites) > 0 {
		w.t.Errorf("%v wrote to the rack (%v) or the cluster (%v)", args, writes, w.kubeWrites)
	}
	return o
}

// want requires an exit code, and texts that appear in the output however it is spaced.
func (o outcome) want(code int, texts ...string) outcome {
	o.t.Helper()
	all := strings.Join(strings.Fields(o.stdout+"\n"+o.stderr), " ")
	missing := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(all, text) })
	if o.code != code || len(missing) > 0 {
		o.t.Fatalf("exit code %d, want %d; missing %q in:\n%s%s", o.code, code, missing, o.stdout, o.stderr)
	}
	return o
}

func decode[T any](o outcome) T {
	o.t.Helper()
	var value T
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.t.Fatalf("%v in:\n%s%s", err, o.stdout, o.stderr)
	}
	return value
}
