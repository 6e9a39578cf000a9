package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"sigs.k8s.io/yaml"
)

const (
	chartConfigType  = "application/vnd.cncf.helm.config.v1+json"
	chartContentType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

// pushChart does the work of `helm push`, which has its own rules for credentials and for plain HTTP. Done here, one
// login serves the image and the charts.
func pushChart(ctx context.Context, out io.Writer, repository, packagePath string, plainHTTP bool) error {
	content, err := os.ReadFile(packagePath)
	if err != nil {
		return err
	}
	config, err := chartConfig(content)
	if err != nil {
		return fmt.Errorf("%s is not a packaged chart: %w", packagePath, err)
	}
	var metadata struct{ Name, Version string }
	if err := json.Unmarshal(config, &metadata); err != nil {
		return fmt.Errorf("the Chart.yaml of %s: %w", packagePath, err)
	}
	// A tag cannot hold a plus, so Helm looks for an underscore.
	tag, err := parseTag(repository+"/"+metadata.Name, strings.ReplaceAll(metadata.Version, "+", "_"), plainHTTP)
	if err != nil {
		return err
	}
	artifact, err := partial.CompressedToImage(chart{config, static.NewLayer(content, chartContentType)})
	if err != nil {
		return err
	}
	return upload(ctx, out, tag, artifact)
}

// chartConfig returns a package's Chart.yaml as JSON.
func chartConfig(content []byte) ([]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("it has no Chart.yaml")
		} else if err != nil {
			return nil, err
		}
		if found, _ := path.Match("*/Chart.yaml", header.Name); found {
			text, err := io.ReadAll(archive)
			if err != nil {
				return nil, err
			}
			return yaml.YAMLToJSON(text)
		}
	}
}

// chart is Helm's OCI artefact: the package as its one layer, and Chart.yaml as its config.
type chart struct {
	config  []byte
	content v1.Layer
}

func (chart) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

func (c chart) RawConfigFile() ([]byte, error) { return c.config, nil }

func (c chart) LayerByDigest(v1.Hash) (partial.CompressedLayer, error) { return c.content, nil }

func (c chart) RawManifest() ([]byte, error) {
	config, err := partial.Descriptor(static.NewLayer(c.config, chartConfigType))
	if err != nil {
		return nil, err
	}
	content, err := partial.Descriptor(c.content)
	if err != nil {
		return nil, err
	}
	return json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: *config, Layers: []v1.Descriptor{*content}})
}
