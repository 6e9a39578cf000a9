package main

import (
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	project = "karpenter-provider-oxide"
	// The kubelet can only verify runAsNonRoot of a numeric user.
	user = "65532:65532"
)

// imageSpec is everything that decides the image's digest. Of a file, only the content counts: its time, mode and
// owner differ from one checkout to the next.
//
// The Dockerfile describes the same image, and test/image holds the two together.
type imageSpec struct {
	programs          []string
	license           string
	version, revision string
	created           time.Time
}

func (s imageSpec) build() (v1.Image, error) {
	layer, err := s.layer()
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", Created: v1.Time{Time: s.created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       user,
			Env:        []string{"PATH=/usr/bin"},
			Entrypoint: []string{"/" + programPath(s.programs[0])},
			Labels:     s.labels(),
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: s.created}, CreatedBy: "make image"}})
}

func programPath(program string) string { return "usr/bin/" + filepath.Base(program) }

func (s imageSpec) labels() map[string]string {
	labels := map[string]string{
		oci.AnnotationTitle:       project,
		oci.AnnotationDescription: "Karpenter provider and cloud controller manager for Oxide racks",
		oci.AnnotationSource:      "https://github.com/karpenterprovideroxide/" + project,
		oci.AnnotationLicenses:    "Apache-2.0",
		oci.AnnotationVersion:     s.version,
		oci.AnnotationCreated:     s.created.Format(time.RFC3339),
	}
	if s.revision != "" {
		labels[oci.AnnotationRevision] = s.revision
	}
	return labels
}

func (s imageSpec) layer() (v1.Layer, error) {
	license, err := os.ReadFile(s.license)
	if err != nil {
		return nil, err
	}
	files := []file{{"LICENSE", 0o644, license}, {"etc/ssl/certs/ca-certificates.crt", 0o644, caRoots()}}
	for _, program := range s.programs {
		content, err := os.ReadFile(program)
		if err != nil {
			return nil, err
		}
		files = append(files, file{programPath(program), 0o755, content})
	}
	var archive bytes.Buffer
	if err := writeTar(&archive, files, s.created); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// caRoots returns Mozilla's roots at the version in go.mod. The host's own would tie the digest to the host.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say "only for certificates issued before".
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}
