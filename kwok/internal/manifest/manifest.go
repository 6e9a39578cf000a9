// Package manifest reads a user's Kubernetes manifests, however they were made, and keeps what bears on capacity.
//
// Users have rendered charts and exports of a live cluster, not files written for a simulator. Most of that is of no
// use to a run, and some of it cannot work in one. So each object goes through three steps:
//
//   - filter skips what does not bear on capacity, or what its owner will make again;
//   - sanitize removes what the cluster that it came from filled in;
//   - substitute replaces what depends on something that a run lacks, such as a Secret or another scheduler.
//
// A verdict is only as good as its input, so the [Set] lists each skip, and each change that could alter the result.
package manifest

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
)

// Skip is an object that is left out of the run.
type Skip struct{ Kind, Name, Reason string }

// Set is what some manifests come to.
type Set struct {
	// Objects are ready to apply, in an order that works.
	Objects []Object
	// Minimums are to be enforced once the objects are applied.
	Minimums []Minimum
	Skipped  []Skip
	// Notes say where an object had to be changed in a way that matters.
	Notes []string
}

// UsesStorageClass reports whether a claim, or a template for one, names the class.
func (s Set) UsesStorageClass(name string) bool {
	return slices.ContainsFunc(s.Objects, func(o Object) bool { return hasField(o.Object, "storageClassName", name) })
}

func hasField(tree any, key, want string) bool {
	switch tree := tree.(type) {
	case map[string]any:
		return tree[key] == want || hasField(slices.Collect(maps.Values(tree)), key, want)
	case []any:
		return slices.ContainsFunc(tree, func(child any) bool { return hasField(child, key, want) })
	}
	return false
}

// Loader reads the manifests of one scenario, which share its limits however many steps name them.
type Loader struct{ reader yamldoc.Reader }

// Load reads files, and the YAML and JSON files in and below folders.
func (l *Loader) Load(paths ...string) (Set, error) {
	var all []Object
	var notes []string
	l.reader.Limits = limits
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return Set{}, err
		}
		for _, file := range files {
			objects, err := readFile(&l.reader, file)
			if err != nil {
				return Set{}, err
			}
			if len(objects) == 0 && file == path {
				return Set{}, fmt.Errorf("%s holds no object: did the command that wrote it fail?", file)
			}
			if isEmpty(file) {
				notes = append(notes, file+" is empty: did the command that wrote it fail?")
			}
			all = append(all, objects...)
		}
	}
	set, err := filter(all)
	set.Notes = append(notes, set.Notes...)
	return set, err
}

// isEmpty tells what a failed command left in a folder from a file whose objects are commented out.
func isEmpty(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0
}

func filesAt(root string) ([]string, error) {
	info, err := os.Stat(root)
	if err != nil || !info.IsDir() {
		return []string{root}, err
	}
	var files []string
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("reading %s: %w", root, err)
		case path != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			files = append(files, filepath.Join(root, path))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s holds no .yaml, .yml or .json file", root)
	}
	return files, err
}
