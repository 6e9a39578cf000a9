package realguest

import (
	"fmt"
	"io"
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
func NewRegistry() http.Handler { return registry.New(registry.Logger(log.New(io.Discard, "", 0))) }

// PushImages puts the node image's container images where names such as "nginx" lead.
func PushImages(nodeImage string) error {
	archives, err := filepath.Glob(filepath.Join(nodeImage, "images", "*.tar"))
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if err := push(archive); err != nil {
			return fmt.Errorf("pushing %s: %w", archive, err)
		}
	}
	return nil
}

func push(archive string) error {
	tag, err := name.NewTag(fmt.Sprintf("localhost:%d/library/%s", RegistryPort, strings.TrimSuffix(filepath.Base(archive), ".tar")))
	if err != nil {
		return err
	}
	// Compression would only cost time, here and on every node.
	files, err := os.ReadFile(archive)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"/entrypoint"}, Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, static.NewLayer(files, types.DockerUncompressedLayer)); err != nil {
		return err
	}
	return remote.Write(tag, image)
}
