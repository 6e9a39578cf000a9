// Package scenario runs a what-if: a user's manifests and timed steps on a simulated cluster, judged by expectations.
//
// A run takes minutes of real time, so [Load] first finds every mistake that it can, by trying each step on a scratch
// rack. The verdict goes by what really runs, which the rack knows: Kubernetes calls a dead node's pods Running for
// minutes. And it never passes for want of evidence: a pod that was never created counts as waiting.
package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// Scenario is a scenario file, with all that it names read and checked.
type Scenario struct {
	Name        string   `yaml:"name"`
	Description string   `yaml:"description"`
	Rack        rackRef  `yaml:"rack"`
	Manifests   []string `yaml:"manifests"`
	// LocalStorageClasses name those whose volumes stay on the node that first uses them.
	LocalStorageClasses []string `yaml:"localStorageClasses"`
	// ProviderArgs and CCMArgs are added to the programs' command lines.
	ProviderArgs []string `yaml:"providerArgs"`
	CCMArgs      []string `yaml:"ccmArgs"`
	Steps        []step   `yaml:"steps"`
	Expect       expect   `yaml:"expect"`
	// The cluster has settled once nothing has changed for Settle, or for Patience if something is unfinished.
	Settle   time.Duration `yaml:"settle"`
	Patience time.Duration `yaml:"patience"`
	Timeout  time.Duration `yaml:"timeout"`

	dir     string
	initial manifest.Set
	loader  manifest.Loader
	classes storageClasses
	// tried counts the parts of all the scratch racks so far.
	tried int
}

// rackRef is the path of a rack file, or its content.
type rackRef struct {
	path   string
	config rack.Config
}

func (r *rackRef) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&r.path)
	}
	if err := yamlfile.DecodeNode(node, &r.config); err != nil {
		return err
	}
	if err := r.config.Validate(); err != nil {
		return yamlfile.Errorf(node, "rack: %v", err)
	}
	return nil
}

// Load reads a scenario. Paths in it are relative to its folder.
func Load(path string) (*Scenario, error) {
	s := &Scenario{
		Rack: rackRef{config: rack.DefaultConfig()}, dir: filepath.Dir(path),
		// Karpenter looks for nodes to consolidate every 10 s, and then waits 15 s to be sure.
		Settle: 40 * time.Second, Patience: 3 * time.Minute, Timeout: 30 * time.Minute,
	}
	err := yamlfile.Load(path, s)
	if err != nil {
		return nil, err
	}
	s.Name = cmp.Or(s.Name, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	if s.Rack.path != "" {
		if s.Rack.config, err = loadRack(s.resolve(s.Rack.path)); err != nil {
			return nil, err
		}
	}
	if s.initial, err = s.loadManifests(s.Manifests); err != nil {
		return nil, fmt.Errorf("%s: manifests: %w", path, err)
	}
	if err := s.prepareSteps(path); err != nil {
		return nil, err
	}
	s.classes = storageClassesOf(s)
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// loadRack refuses an empty file, as a failed capture leaves, lest the verdict be about the default rack.
func loadRack(path string) (rack.Config, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return rack.Config{}, fmt.Errorf("the rack file %s is empty: for the default rack, leave the key rack out", path)
	}
	return rack.LoadConfig(path)
}

func (s *Scenario) check() error {
	if !slices.ContainsFunc(s.manifestSets(), func(set manifest.Set) bool { return len(set.Objects) > 0 }) {
		return errors.New("there is nothing to run: list files with NodePools and workloads under manifests")
	}
	for _, class := range s.LocalStorageClasses {
		if slices.Contains(s.classes.disk, class) {
			return fmt.Errorf("localStorageClasses: the class %q has the provisioner %s, whose volumes move: take it off the list", class, manifest.DiskProvisioner)
		}
		// A misspelt name would let the volumes move, and the run pass too easily.
		if !slices.ContainsFunc(s.manifestSets(), func(set manifest.Set) bool { return set.UsesStorageClass(class) }) {
			return fmt.Errorf("localStorageClasses: no claim or volumeClaimTemplate in the manifests has the storageClassName %q", class)
		}
	}
	if s.Settle < time.Second || s.Timeout <= s.Settle {
		return errors.New("settle must be at least 1s, and timeout must be longer than settle")
	}
	return nil
}

// Each step is tried before the run, some on a rack of their own. These limits bound that work.
const (
	maxSteps = 1000
	maxTried = 100_000
)

func (s *Scenario) prepareSteps(path string) error {
	if len(s.Steps) > maxSteps {
		return fmt.Errorf("%s: there are %d steps, and the limit is %d", path, len(s.Steps), maxSteps)
	}
	known := s.initial.Objects
	var latest time.Duration
	for i := range s.Steps {
		step := &s.Steps[i]
		err := step.action.prepare(s, known)
		if step.At != nil {
			if *step.At < latest || *step.At >= s.Timeout {
				err = fmt.Errorf("at: %s is before an earlier step, or not before the timeout of %s", step.At, s.Timeout)
			}
			latest = *step.At
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, step.line, err)
		}
		if step.Apply != nil {
			known = slices.Concat(known, step.Apply.set.Objects)
		}
	}
	return nil
}

func (s *Scenario) manifestSets() []manifest.Set {
	sets := []manifest.Set{s.initial}
	for _, step := range s.Steps {
		if step.Apply != nil {
			sets = append(sets, step.Apply.set)
		}
	}
	return sets
}

func (s *Scenario) loadManifests(paths []string) (manifest.Set, error) {
	resolved := make([]string, len(paths))
	for i, path := range paths {
		resolved[i] = s.resolve(path)
	}
	return s.loader.Load(resolved...)
}

func (s *Scenario) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(s.dir, path)
}

// Plan says in words what a run would apply, do and expect.
func (s *Scenario) Plan() []string {
	var lines []string
	for _, object := range s.initial.Objects {
		lines = append(lines, "at the start: apply "+object.String())
	}
	for _, step := range s.Steps {
		lines = append(lines, step.when()+": "+step.action.String())
	}
	for _, check := range s.Expect.orDefault().judge(outcome{}) {
		lines = append(lines, "expect "+check.Name+": "+check.Want)
	}
	if len(s.classes.disk) > 0 {
		lines = append(lines, "expect "+noVolumeLost+": true")
	}
	return lines
}

// scratchRack is for trying an action before the run.
func (s *Scenario) scratchRack() (*rack.Rack, error) {
	config := s.Rack.config
	s.tried += len(config.Images) + len(config.Snapshots) + len(config.Subnets) + len(config.Pools) + len(config.FloatingIPs)
	for _, sleds := range config.Sleds {
		s.tried += max(sleds.Count, 1)
	}
	for _, nodes := range config.FixedNodes {
		s.tried += max(nodes.Count, 1)
	}
	if s.tried > maxTried {
		return nil, fmt.Errorf("the steps that change the rack, times its sleds, fixed nodes, images and addresses, are over the limit of %d", maxTried)
	}
	return rack.New(s.Rack.config, clock.RealClock{})
}
