//go:build image && linux

package image

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// golangSubstitute stands for the golang image. The toolchain and its caches are this machine's, mounted at build
// time, so that nothing is fetched or compiled twice.
const golangSubstitute = `FROM scratch
COPY busybox /bin/sh
COPY roots /etc/ssl/certs/ca-certificates.crt
COPY roots /tmp/.keep
ENV PATH=/usr/local/go/bin:/bin GOCACHE=/host/build GOMODCACHE=/host/mod GOPROXY=off
`

// buildah is a folder that holds all of buildah's storage.
type buildah string

// run runs buildah with no network, and with mounts of its own over the places where it writes whatever it is told.
func (b buildah) run(t *testing.T, args ...string) string {
	t.Helper()
	const isolated = `
		if [ -d /var/lib/containers ]; then mount -t tmpfs none /var/lib/containers; else mount -t tmpfs none /var/lib; fi
		mount -t tmpfs none /run
		export HOME=$PWD TMPDIR=$PWD BUILDAH_ISOLATION=chroot
		exec buildah --root "$PWD/storage" --runroot "$PWD/run" --storage-driver vfs "$@"`
	return shell(t, string(b), `script=$1; shift; unshare --net --mount --propagation private sh -ec "$script" sh "$@"`, append([]string{isolated}, args...)...)
}

func (b buildah) wantProgramsToRun(t *testing.T, image string) {
	t.Helper()
	container := b.run(t, "from", "--quiet", "--pull-never", image)
	for _, program := range programs {
		if output := b.run(t, "run", container, "--", "/usr/bin/"+program, "--version"); !strings.Contains(output, version) {
			t.Errorf("%s of %s says %q, want %s", program, image, output, version)
		}
	}
}

// describeFiles gives each file's mode, owner and hash.
func describeFiles(t *testing.T, image v1.Image) map[string]string {
	t.Helper()
	described := map[string]string{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return described
		}
		must(t, err)
		hash := sha256.New()
		// The Dockerfile takes its roots from the base image.
		if path.Ext(header.Name) != ".crt" {
			_, err = io.Copy(hash, files)
			must(t, err)
		}
		described[path.Clean(header.Name)] = fmt.Sprintf("%s %d:%d %x", header.FileInfo().Mode(), header.Uid, header.Gid, hash.Sum(nil))
	}
}

func TestDockerfileBuildsWhatMakeImageDoes(t *testing.T) {
	src, b := copySource(t), buildah(t.TempDir())
	digest := src.make(t, "make image VERSION=$1", version)

	t.Run("the archive loads as in podman, and runs", func(t *testing.T) {
		b.run(t, "pull", "--quiet", "oci-archive:"+src.archive())
		if got, want := b.run(t, "images", "--format", "{{.Name}}:{{.Tag}}@{{.Digest}}"), "docker.io/library/karpenter-provider-oxide:"+version+"@"+digest; got != want {
			t.Errorf("it was loaded as %s, want %s", got, want)
		}
		b.wantProgramsToRun(t, "docker.io/library/karpenter-provider-oxide:"+version)
	})

	base := t.TempDir()
	must(t, os.WriteFile(filepath.Join(base, "Dockerfile"), []byte(golangSubstitute), 0o600))
	shell(t, base, `cp "$(command -v busybox)" .; echo roots >roots; chmod 644 roots`)
	b.run(t, "build", "--pull-never", "--tag", "localhost/golang", base)

	goEnv := strings.Split(shell(t, ".", "go env GOROOT GOCACHE GOMODCACHE"), "\n")
	b.run(t, "build", "--pull-never", "--platform", "linux/amd64", "--tag", "localhost/built",
		"--build-arg", "GO_IMAGE=localhost/golang", "--build-arg", "VERSION="+version,
		"--volume", goEnv[0]+":/usr/local/go:ro", "--volume", goEnv[1]+":/host/build", "--volume", goEnv[2]+":/host/mod:ro", string(src))
	b.wantProgramsToRun(t, "localhost/built")

	b.run(t, "push", "--quiet", "localhost/built", "docker-archive:built.tar")
	built, builtConfig := load(t, filepath.Join(string(b), "built.tar"))
	made, madeConfig := load(t, src.archive())
	if diff := cmp.Diff(describeFiles(t, made), describeFiles(t, built)); diff != "" {
		t.Errorf("files (-make image +Dockerfile):\n%s", diff)
	}
	// A Dockerfile knows nothing of the commit.
	delete(madeConfig.Config.Labels, "org.opencontainers.image.created")
	delete(builtConfig.Config.Labels, "io.buildah.version")
	if diff := cmp.Diff(madeConfig.Config, builtConfig.Config) + cmp.Diff(madeConfig.Platform(), builtConfig.Platform()); diff != "" {
		t.Errorf("config (-make image +Dockerfile):\n%s", diff)
	}
}
