package main

import (
	"archive/tar"
	"encoding/json"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/renameio/v2"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

type file struct {
	path    string
	mode    int64
	content []byte
}

// writeTar writes files and their folders, all owned by root and of one time.
func writeTar(w io.Writer, files []file, modified time.Time) error {
	archive := tar.NewWriter(w)
	folders := map[string]bool{}
	for _, f := range files {
		for i, char := range f.path {
			if folder := f.path[:i+1]; char == '/' && !folders[folder] {
				folders[folder] = true
				if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder, Mode: 0o755, ModTime: modified}); err != nil {
					return err
				}
			}
		}
		if err := archive.WriteHeader(&tar.Header{Name: f.path, Mode: f.mode, Size: int64(len(f.content)), ModTime: modified}); err != nil {
			return err
		}
		if _, err := archive.Write(f.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// writeArchive saves an image as `docker save` does since Docker 25: an OCI layout, with a manifest.json for older
// loaders. tarball.Write would give only the latter, which lacks the image's own manifest, so that a loaded image
// would not have the digest of the pushed one.
func writeArchive(output string, tag name.Tag, image v1.Image, modified time.Time) error {
	files, err := layoutFiles(tag, image)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(output, renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // It does nothing once the file is in place.
	if err := writeTar(pending, files, modified); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

func layoutFiles(tag name.Tag, image v1.Image) ([]file, error) {
	descriptor, err := partial.Descriptor(image)
	if err != nil {
		return nil, err
	}
	manifest, err := image.RawManifest()
	if err != nil {
		return nil, err
	}
	config, layers, err := blobFiles(image)
	if err != nil {
		return nil, err
	}
	// containerd takes the name as it stands, and the kubelet will ask for this form of it.
	fullName := strings.Replace(tag.Name(), name.DefaultRegistry+"/", "docker.io/", 1)
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{{
		MediaType: descriptor.MediaType, Size: descriptor.Size, Digest: descriptor.Digest,
		Annotations: map[string]string{"io.containerd.image.name": fullName, oci.AnnotationRefName: fullName},
	}}})
	if err != nil {
		return nil, err
	}
	docker := tarball.Descriptor{Config: config.path, RepoTags: []string{fullName}}
	for _, layer := range layers {
		docker.Layers = append(docker.Layers, layer.path)
	}
	dockerManifest, err := json.Marshal(tarball.Manifest{docker})
	return append([]file{
		{oci.ImageLayoutFile, 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{oci.ImageIndexFile, 0o644, index},
		{"manifest.json", 0o644, dockerManifest},
		blobFile(descriptor.Digest, manifest),
		config,
	}, layers...), err
}

func blobFiles(image v1.Image) (config file, layers []file, err error) {
	configBlob, err := partial.ConfigLayer(image)
	if err != nil {
		return file{}, nil, err
	}
	layerBlobs, err := image.Layers()
	if err != nil {
		return file{}, nil, err
	}
	var files []file
	for _, blob := range append([]v1.Layer{configBlob}, layerBlobs...) {
		f, err := readBlob(blob)
		if err != nil {
			return file{}, nil, err
		}
		files = append(files, f)
	}
	return files[0], files[1:], nil
}

func readBlob(blob v1.Layer) (file, error) {
	digest, err := blob.Digest()
	if err != nil {
		return file{}, err
	}
	reader, err := blob.Compressed()
	if err != nil {
		return file{}, err
	}
	defer reader.Close()
	content, err := io.ReadAll(reader)
	return blobFile(digest, content), err
}

func blobFile(digest v1.Hash, content []byte) file {
	return file{path.Join(oci.ImageBlobsDir, digest.Algorithm, digest.Hex), 0o644, content}
}
