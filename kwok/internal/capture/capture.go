// Package capture writes a live cluster and its rack as a scenario.
//
// The result is for sharing and for a repository, so it holds no Secret, and none of the free text where secrets end up.
package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/scenario"
)

// The files of a capture.
const (
	ScenarioFile  = "scenario.yaml"
	rackFile      = "rack.yaml"
	manifestsFile = "manifests.yaml"
)

// file is the part of a scenario that a cluster can tell.
type file struct {
	Name                string   `yaml:"name"`
	Rack                string   `yaml:"rack"`
	Manifests           []string `yaml:"manifests,flow"`
	LocalStorageClasses []string `yaml:"localStorageClasses,omitempty"`
	ProviderArgs        []string `yaml:"providerArgs,omitempty"`
	CCMArgs             []string `yaml:"ccmArgs,omitempty"`
}

const questions = `# Add what you want to know, such as:
# steps:
# - loseSled: {}
expect:
  maxPendingPods: 0
`

// CheckDir refuses to overwrite a capture, whose scenario may since have been given steps.
func CheckDir(dir string) error {
	for _, name := range []string{ScenarioFile, rackFile, manifestsFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists: name another directory", filepath.Join(dir, name))
		}
	}
	return nil
}

// Write writes a scenario of the cluster and the rack file to dir. It returns how many objects it has, and where a run
// will differ from the cluster.
func Write(ctx context.Context, kube client.Reader, rack []byte, dir string) (objects int, notes []string, err error) {
	export, err := manifest.ReadCluster(ctx, kube)
	if err != nil {
		return 0, nil, err
	}
	var deployments appsv1.DeploymentList
	if err := kube.List(ctx, &deployments, client.HasLabels{"app.kubernetes.io/name"}); err != nil {
		return 0, nil, fmt.Errorf("looking for the controllers' Deployments: %w", err)
	}
	providerArgs, providerNotes := provider.args(deployments.Items)
	ccmArgs, ccmNotes := ccm.args(deployments.Items)
	notes = slices.Concat(export.Notes, providerNotes, ccmNotes)

	var manifests, header bytes.Buffer
	for _, note := range notes {
		fmt.Fprintln(&header, "#", strings.Join(strings.Fields(note), " "))
	}
	body, err := yaml.Marshal(file{"Captured cluster", rackFile, []string{manifestsFile}, export.LocalStorageClasses, providerArgs, ccmArgs})
	if err = errors.Join(err, export.Write(&manifests), os.MkdirAll(dir, 0o755)); err != nil {
		return 0, nil, err
	}
	for name, content := range map[string][]byte{rackFile: rack, manifestsFile: manifests.Bytes(), ScenarioFile: slices.Concat(header.Bytes(), body, []byte(questions))} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return 0, nil, err
		}
	}
	if _, err := scenario.Load(filepath.Join(dir, ScenarioFile)); err != nil {
		return 0, nil, fmt.Errorf("the scenario is written, but needs an edit before it runs: %w", err)
	}
	return len(export.Objects), notes, nil
}
