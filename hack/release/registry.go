package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// validTag is the distribution spec's rule. The library's own lets more through.
var validTag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

func parseTag(repository, version string, plainHTTP bool) (name.Tag, error) {
	if !validTag.MatchString(version) {
		return name.Tag{}, fmt.Errorf("the version %q cannot be a tag: use letters, digits, dots, dashes and underscores", version)
	}
	if slices.Contains(strings.Split(repository, "/"), "") {
		return name.Tag{}, fmt.Errorf("%q is not an image's name: give the registry as HOST[:PORT][/PATH], with no scheme and no slash at the end", repository)
	}
	var options []name.Option
	if plainHTTP {
		options = append(options, name.Insecure)
	}
	return name.NewTag(repository+":"+version, options...)
}

// upload pushes with the credentials that `docker login` or `podman login` saved.
func upload(ctx context.Context, out io.Writer, tag name.Tag, image v1.Image) error {
	err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.NewMultiKeychain(authn.DefaultKeychain, podmanKeychain{})))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
		return fmt.Errorf("pushing %s: %w\nRun `docker login %[3]s` or `podman login %[3]s`, as a user who may push there", tag, err, tag.RegistryStr())
	}
	if err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "Pushed %s@%s\n", tag, digest)
	return err
}

// podmanKeychain reads podman's auth file. The default keychain does so only if Docker has no config file, and never
// looks where podman keeps it on macOS.
type podmanKeychain struct{}

func (podmanKeychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	folder := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), filepath.Join(os.Getenv("HOME"), ".config"))
	file, err := os.Open(cmp.Or(os.Getenv("REGISTRY_AUTH_FILE"), filepath.Join(folder, "containers", "auth.json")))
	if errors.Is(err, fs.ErrNotExist) {
		return authn.Anonymous, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	logins, err := config.LoadFromReader(file)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	login, err := logins.GetAuthConfig(target.RegistryStr())
	if err != nil || login.Password+login.IdentityToken == "" {
		return authn.Anonymous, err
	}
	return authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken}), nil
}
