package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// workspace is what a cluster has of this machine: its directories, its programs, and all that must end with it.
type workspace struct {
	// stateDir holds keys and etcd's data, which are of no use after the end.
	dir, stateDir, binDir string
	crashes               chan *Process

	mu       sync.Mutex
	cleanups []func()
}

func (w *workspace) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
	w.cleanups = nil
}

func (w *workspace) onStop(cleanup func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cleanups = append(w.cleanups, cleanup)
}

func (w *workspace) closeOnStop(closer io.Closer) { w.onStop(func() { _ = closer.Close() }) }

// open takes a directory for this cluster alone, or a temporary one if none is named.
func (w *workspace) open(dir string) (err error) {
	if dir == "" {
		if dir, err = w.tempDir(); err != nil {
			return err
		}
	}
	if w.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(w.dir, ".lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return fmt.Errorf("another simulator is running in %s: stop it or choose another directory", w.dir)
	} else if err != nil {
		return err
	}
	w.closeOnStop(lock)
	w.stateDir = filepath.Join(w.dir, ".oxide-sim-state")
	if err := w.clearStaleState(); err != nil {
		return err
	}
	w.onStop(func() { _ = os.RemoveAll(w.stateDir) })
	return os.Mkdir(w.stateDir, 0o700)
}

// clearStaleState removes what a killed simulator left. Its env file would pass for a sign that this one is ready.
func (w *workspace) clearStaleState() error {
	if _, err := os.Stat(w.stateDir); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	_ = os.Remove(filepath.Join(w.dir, EnvFile))
	return os.RemoveAll(w.stateDir)
}

func (w *workspace) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "oxide-sim-")
	if err == nil {
		w.onStop(func() { _ = os.RemoveAll(dir) })
	}
	return dir, err
}

func (w *workspace) statePath(name string) string { return filepath.Join(w.stateDir, name) }

func (w *workspace) logPath(name string) string { return filepath.Join(w.dir, name+".log") }

func (w *workspace) createLog(name string) (*os.File, error) {
	log, err := os.OpenFile(w.logPath(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		w.closeOnStop(log)
	}
	return log, err
}

func (w *workspace) writeState(name string, data []byte) error {
	return os.WriteFile(w.statePath(name), data, 0o600)
}

// serve returns the URL of a server that lasts until [Cluster.Stop].
func (w *workspace) serve(address string, handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	w.closeOnStop(server)
	return "http://" + listener.Addr().String(), nil
}
