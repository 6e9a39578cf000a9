package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/hack/release/registrytest"
)

const username, password = registrytest.Username, registrytest.Password

func release(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	err := cmd.Execute()
	return out.String(), err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), mode))
	return path
}

// imageArgs puts two programs and a licence in a new folder, and returns the arguments that make an image of them.
func imageArgs(t *testing.T, mode os.FileMode, more ...string) (args []string, output string) {
	t.Helper()
	dir := t.TempDir()
	output = filepath.Join(dir, "dist", "image.tar")
	return append([]string{
		"image", "--name", "provider", "--version", "1.2.3", "--revision", "abc", "--epoch", "1700000000", "--output", output,
		"--license", write(t, dir+"/LICENSE", "terms", mode), write(t, dir+"/first", "one", mode), write(t, dir+"/second", "two", mode),
	}, more...), output
}

func buildImage(t *testing.T, mode os.FileMode, more ...string) string {
	t.Helper()
	args, output := imageArgs(t, mode, more...)
	_, err := release(args...)
	must(t, err)
	return output
}

// readLayout loads an archive as containerd and podman do.
func readLayout(t *testing.T, archive string) (v1.Image, v1.Descriptor) {
	t.Helper()
	dir := t.TempDir()
	must(t, exec.Command("tar", "-xf", archive, "-C", dir).Run())
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	manifest, err := index.IndexManifest()
	must(t, err)
	image, err := index.Image(manifest.Manifests[0].Digest)
	must(t, err)
	must(t, validate.Image(image))
	return image, manifest.Manifests[0]
}

func TestImageHoldsProgramsRootsAndLicence(t *testing.T) {
	archive := buildImage(t, 0o600)
	image, descriptor := readLayout(t, archive)
	if got := descriptor.Annotations["io.containerd.image.name"]; got != "docker.io/library/provider:1.2.3" {
		t.Errorf("containerd would call it %s", got)
	}
	var listing []string
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(files)
		must(t, err)
		if strings.HasSuffix(header.Name, ".crt") && x509.NewCertPool().AppendCertsFromPEM(content) && bytes.Count(content, []byte("BEGIN")) > 80 {
			content = []byte("many roots")
		}
		listing = append(listing, strings.TrimSpace(fmt.Sprintf("%s %o %d %d %s", header.Name, header.Mode, header.Uid, header.ModTime.Unix(), content)))
	}
	want := []string{
		"LICENSE 644 0 1700000000 terms", "etc 755 0 1700000000", "etc/ssl 755 0 1700000000", "etc/ssl/certs 755 0 1700000000",
		"etc/ssl/certs/ca-certificates.crt 644 0 1700000000 many roots", "usr 755 0 1700000000", "usr/bin 755 0 1700000000",
		"usr/bin/first 755 0 1700000000 one", "usr/bin/second 755 0 1700000000 two",
	}
	if diff := cmp.Diff(want, listing); diff != "" {
		t.Errorf("files (-want +got):\n%s", diff)
	}

	// Docker before 25 reads only manifest.json.
	image, err := tarball.ImageFromPath(archive, new(name.MustParseReference("provider:1.2.3").(name.Tag)))
	must(t, err)
	must(t, validate.Image(image))
	config, err := image.ConfigFile()
	must(t, err)
	got := []string{
		config.Platform().String(), config.Config.User, config.Config.Entrypoint[0], config.Config.Labels["org.opencontainers.image.version"],
		config.Config.Labels["org.opencontainers.image.revision"], config.Config.Labels["org.opencontainers.image.created"],
	}
	if diff := cmp.Diff([]string{"linux/amd64", "65532:65532", "/usr/bin/first", "1.2.3", "abc", "2023-11-14T22:13:20Z"}, got); diff != "" {
		t.Errorf("config (-want +got):\n%s", diff)
	}
}

func TestArchiveDoesNotDependOnPathsModesOrTimeZone(t *testing.T) {
	first, err := os.ReadFile(buildImage(t, 0o600))
	must(t, err)
	defer func(zone *time.Location) { time.Local = zone }(time.Local)
	time.Local = time.FixedZone("east", 5*3600)
	second, err := os.ReadFile(buildImage(t, 0o775))
	must(t, err)
	if !bytes.Equal(first, second) {
		t.Error("the archives differ")
	}
}

func TestBadNamesAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	for _, tc := range []struct{ flag, value, want string }{
		{"--version", "1.0+build", "cannot be a tag"},
		{"--version", "feature/x", "cannot be a tag"},
		{"--name", "https://localhost:1/provider", "no scheme"},
		{"--name", "localhost:1/platform//provider", "no slash at the end"},
		{"--name", "localhost:1/Platform/provider", "can only contain"},
	} {
		args, output := imageArgs(t, 0o600, tc.flag, tc.value)
		_, err := release(args...)
		if _, statErr := os.Stat(output); err == nil || !strings.Contains(err.Error(), tc.want) || statErr == nil {
			t.Errorf("%s %s: got %v, want %q and no archive", tc.flag, tc.value, err, tc.want)
		}
	}
}

// startRegistry serves a registry that demands a password, and gives the test a home with no login in it.
func startRegistry(t *testing.T) (host, home string) {
	t.Helper()
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("DOCKER_CONFIG", home+"/.docker")
	t.Setenv("XDG_RUNTIME_DIR", home+"/run")
	t.Setenv("REGISTRY_AUTH_FILE", "")
	return registrytest.Start(t), home
}

func TestPushUsesTheUsualLogins(t *testing.T) {
	for kind, logIn := range map[string]func(t *testing.T, host, home string){
		"docker": func(t *testing.T, host, home string) {
			write(t, home+"/.docker/config.json", registrytest.Login(host, password), 0o600)
		},
		"docker's helper": func(t *testing.T, host, home string) {
			write(t, home+"/.docker/config.json", fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, host), 0o600)
			write(t, home+"/bin/docker-credential-test", fmt.Sprintf("#!/bin/sh\ncat >/dev/null\necho '{\"Username\": %q, \"Secret\": %q}'\n", username, password), 0o700)
			t.Setenv("PATH", home+"/bin:"+os.Getenv("PATH"))
		},
		"podman": func(t *testing.T, host, home string) {
			write(t, home+"/run/containers/auth.json", registrytest.Login(host, password), 0o600)
		},
		"podman beside docker": func(t *testing.T, host, home string) {
			write(t, home+"/.docker/config.json", registrytest.Login("registry.example.com", "other"), 0o600)
			t.Setenv("REGISTRY_AUTH_FILE", write(t, home+"/auth.json", registrytest.Login(host, password), 0o600))
		},
		"podman on macOS": func(t *testing.T, host, home string) {
			t.Setenv("XDG_RUNTIME_DIR", "")
			write(t, home+"/.config/containers/auth.json", registrytest.Login(host, password), 0o600)
		},
	} {
		t.Run(kind, func(t *testing.T) {
			host, home := startRegistry(t)
			logIn(t, host, home)
			_, written := readLayout(t, buildImage(t, 0o600, "--push", "--name", host+"/team/provider"))
			tag, err := name.NewTag(host + "/team/provider:1.2.3")
			must(t, err)
			pushed, err := remote.Head(tag, remote.WithAuth(&authn.Basic{Username: username, Password: password}))
			must(t, err)
			if pushed.Digest != written.Digest {
				t.Errorf("the registry has %s, and the archive %s", pushed.Digest, written.Digest)
			}
		})
	}
}

func TestRefusedPushSaysHowToLogIn(t *testing.T) {
	host, home := startRegistry(t)
	for _, config := range []string{"{}", registrytest.Login(host, "outdated")} {
		write(t, home+"/.docker/config.json", config, 0o600)
		args, _ := imageArgs(t, 0o600, "--push", "--name", host+"/provider")
		if output, err := release(args...); err == nil || !strings.Contains(output, "docker login "+host) || strings.Contains(output, "outdated") {
			t.Errorf("got %v:\n%s", err, output)
		}
	}
}

func TestOnlyAChartIsPushedAsOne(t *testing.T) {
	host, home := startRegistry(t)
	if _, err := release("push-charts", host, write(t, home+"/values.yaml", "registry: somewhere", 0o600)); err == nil || !strings.Contains(err.Error(), "not a packaged chart") {
		t.Errorf("got %v", err)
	}
}

func TestSBOMListsWhatWasLinked(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	output, err := release("sbom", "1.2.3", self, self)
	must(t, err)
	var bom cdx.BOM
	must(t, json.Unmarshal([]byte(output), &bom))
	var refs []string
	for _, component := range *bom.Components {
		refs = append(refs, component.BOMRef)
	}
	for prefix, want := range map[string]bool{
		"pkg:golang/stdlib@" + strings.TrimPrefix(runtime.Version(), "go"): true,
		"pkg:golang/github.com/google/go-containerregistry@v":              true,
		"pkg:golang/sigs.k8s.io/karpenter@":                                false, // It is in go.mod, but not in this program.
	} {
		if got := slices.ContainsFunc(refs, func(ref string) bool { return strings.HasPrefix(ref, prefix) }); got != want {
			t.Errorf("%s is listed: %v, want %v", prefix, got, want)
		}
	}
	var needed []string
	for _, dependency := range *bom.Dependencies {
		needed = append(needed, *dependency.Dependencies...)
	}
	if diff := cmp.Diff(refs, slices.Sorted(slices.Values(needed))); diff != "" {
		t.Errorf("each component should be needed once (-components +needed):\n%s", diff)
	}
}

func TestSBOMSaysWhenAProgramsModulesAreUnknown(t *testing.T) {
	output, err := release("sbom", "1.2.3", write(t, t.TempDir()+"/kubectl", "no build information", 0o700))
	if err != nil || !strings.Contains(output, `"name": "kubectl"`) || !strings.Contains(output, "Its modules are unknown") {
		t.Errorf("got %v:\n%s", err, output)
	}
}
