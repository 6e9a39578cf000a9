package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func (w *workspace) program(name string) (string, error) {
	if w.binDir != "" {
		return findIn([]string{w.binDir}, name)
	}
	return FindProgram(name)
}

// FindProgram looks beside the running executable, and then in bin/ of the working directory and its parents.
func FindProgram(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	dirs := []string{filepath.Dir(self)}
	// The root is left out: /bin is the system's.
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, filepath.Join(dir, "bin"))
	}
	return findIn(dirs, name)
}

func findIn(dirs []string, name string) (string, error) {
	for _, dir := range dirs {
		path, err := filepath.Abs(filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		if _, err := exec.LookPath(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not in %s: `make build` puts all the programs in bin/", name, dirs[0])
}
