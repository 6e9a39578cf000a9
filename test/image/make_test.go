//go:build image

// Package image tests what `make image`, `make push` and the Dockerfile really produce.
package image

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/hack/release/registrytest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

const version = "1.2.3"

var (
	programs = []string{"karpenter-provider-oxide", "oxide-cloud-controller-manager"}
	digests  = regexp.MustCompile(`Wrote dist/image.tar: \S+@(\S+)`)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs a script in a folder. It does not pass on the settings of a make that runs the tests.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	const prelude = "unset MAKEFLAGS MAKELEVEL VERSION IMAGE REGISTRY REVISION SOURCE_DATE_EPOCH\n"
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", prelude + script, "sh"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// source is a copy of the working tree with no .git, so that the checkout's own dist/ stays as it is.
type source string

func copySource(t *testing.T) source {
	t.Helper()
	dir := t.TempDir()
	shell(t, "../..", `cp -R .dockerignore Dockerfile LICENSE Makefile go.mod go.sum charts cmd hack pkg "$1"`, dir)
	return source(dir)
}

// make returns the digest of the image that a command line wrote.
func (s source) make(t *testing.T, script string, args ...string) string {
	t.Helper()
	output := shell(t, string(s), script, args...)
	match := digests.FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("%s named no digest:\n%s", script, output)
	}
	return match[1]
}

func (s source) archive() string { return filepath.Join(string(s), "dist", "image.tar") }

func load(t *testing.T, archive string) (v1.Image, *v1.ConfigFile) {
	t.Helper()
	image, err := tarball.ImageFromPath(archive, nil)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	return image, config
}

func TestOneCommitGivesOneDigest(t *testing.T) {
	first, second := copySource(t), source(filepath.Join(t.TempDir(), "another path"))
	commit := shell(t, string(first), `export GIT_CONFIG_GLOBAL=/dev/null GIT_COMMITTER_DATE='1700000000 +0900'
		git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test; git rev-parse HEAD`)
	want := first.make(t, "make image")

	shell(t, string(first), `umask 077; git clone -q . "$1"`, string(second))
	got := second.make(t, `umask 077; TZ=Asia/Tokyo GOFLAGS='-buildvcs=true -tags=netgo' GOAMD64=v3 GOOS=darwin GOARCH=arm64 CGO_ENABLED=1 make image`)
	if got != want {
		t.Errorf("another checkout and other settings give %s, not %s", got, want)
	}
	_, config := load(t, second.archive())
	labels := config.Config.Labels
	if diff := cmp.Diff([]string{commit, commit[:7], "1700000000"},
		[]string{labels["org.opencontainers.image.revision"], labels["org.opencontainers.image.version"], fmt.Sprint(config.Created.Unix())}); diff != "" {
		t.Errorf("revision, version and time (-want +got):\n%s", diff)
	}

	must(t, os.RemoveAll(filepath.Join(string(second), ".git")))
	if got := second.make(t, `make image VERSION=$1 REVISION=$2 SOURCE_DATE_EPOCH=1700000000`, commit[:7], commit); got != want {
		t.Errorf("the source without .git gives %s, not %s", got, want)
	}
}

func TestPushedChartsRunThePushedImage(t *testing.T) {
	helm.Require(t)
	src, host, logins := copySource(t), registrytest.Start(t), filepath.Join(t.TempDir(), "config.json")
	must(t, os.WriteFile(logins, []byte(registrytest.Login(host, registrytest.Password)), 0o600))
	shell(t, string(src), `mkdir .tools; ln -s "$(command -v helm)" .tools`)
	registry := host + "/platform"
	for tag, chartVersion := range map[string]string{"v" + version: version, "0123abc-dirty": "0.0.0-g0123abc-dirty"} {
		written := src.make(t, `DOCKER_CONFIG=$1 REGISTRY=$2 make push VERSION=$3`, filepath.Dir(logins), registry, tag)
		image, err := name.NewTag(registry + "/karpenter-provider-oxide:" + tag)
		must(t, err)
		pushed, err := remote.Head(image, remote.WithAuth(&authn.Basic{Username: registrytest.Username, Password: registrytest.Password}))
		must(t, err)
		if pushed.Digest.String() != written {
			t.Errorf("the registry has %s, and the archive %s", pushed.Digest, written)
		}
		for _, chart := range programs {
			rendered, err := helm.Run(t, "", "template", chart, "oci://"+registry+"/charts/"+chart, "--version", chartVersion,
				"--plain-http", "--registry-config", logins, "--namespace", "kube-system", "--set", "registry="+registry)
			must(t, err)
			if !bytes.Contains(rendered, []byte(image.String())) || !bytes.Contains(rendered, []byte("/usr/bin/"+chart)) {
				t.Errorf("%s %s does not run its program from %s", chart, chartVersion, image)
			}
		}
	}
}
