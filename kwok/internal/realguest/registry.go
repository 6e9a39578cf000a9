package realguest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// RegistryPort is where the node image's containerd looks for every image.
const RegistryPort = 5000

// NewRegistry returns a container registry that keeps what is pushed in memory.
// It answers for any tag of the node image's own images, so that "haproxy:3.2" finds the one HAProxy there is.
func NewRegistry(nodeImage string) http.Handler {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	mux := http.NewServeMux()
	mux.Handle("/", images)
	for _, archive := range archives(nodeImage) {
		manifests := "/v2/" + repository(archive) + "/manifests/"
		mux.HandleFunc("GET "+manifests+"{reference}", func(w http.ResponseWriter, request *http.Request) {
			if isDigest := strings.Contains(request.PathValue("reference"), ":"); !isDigest {
				request.URL.Path = manifests + name.DefaultTag
			}
			images.ServeHTTP(w, request)
		})
	}
	return mux
}

func archives(nodeImage string) []string {
	found, _ := filepath.Glob(filepath.Join(nodeImage, "images", "*.tar")) // The pattern is valid.
	return found
}

func repository(archive string) string {
	return "library/" + strings.TrimSuffix(filepath.Base(archive), ".tar")
}

// PushImages puts the node image's container images where names such as "nginx" lead.
func PushImages(nodeImage string) error {
	for _, archive := range archives(nodeImage) {
		if err := push(archive); err != nil {
			return fmt.Errorf("pushing %s: %w", archive, err)
		}
	}
	return nil
}

func push(archive string) error {
	tag, err := name.NewTag(fmt.Sprintf("localhost:%d/%s", RegistryPort, repository(archive)))
	if err != nil {
		return err
	}
	// Compression would only cost time, here and on every node.
	files, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	config, err := configOf(archive)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config,
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, static.NewLayer(files, types.DockerUncompressedLayer)); err != nil {
		return err
	}
	return remote.Write(tag, image)
}

// configOf says how to run an image. A JSON file beside the archive overrides the defaults.
func configOf(archive string) (v1.Config, error) {
	config := v1.Config{Cmd: []string{"/entrypoint"}, Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}}
	text, err := os.ReadFile(strings.TrimSuffix(archive, ".tar") + ".json")
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil
	} else if err != nil {
		return config, err
	}
	err = json.Unmarshal(text, &config)
	return config, err
}
