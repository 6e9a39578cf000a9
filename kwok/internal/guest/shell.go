package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing/fstest"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

// maxCommands ends a script that waits for something that will never happen here.
const maxCommands = 2000

// step is one script of the user data, interpreted against the machine. No program of the host is run.
type step struct {
	*machine
	commands atomic.Int64
	// guessed is set once the script has used a program or a file that is not simulated.
	// If it fails after that, a VM might not have.
	guessed atomic.Bool
}

func (m *machine) runStep(ctx context.Context, name, text string) {
	s := &step{machine: m}
	if err := s.run(ctx, text, nil); err != nil && !s.guessed.Load() {
		m.failStep(name, err)
	}
}

func (m *machine) failStep(name string, err error) {
	m.console(fmt.Sprintf("cloud-init: %s failed: %v", name, err))
	m.update(func() { m.failed = !m.lenient })
}

func (s *step) run(ctx context.Context, text string, args []string) error {
	if text == "" {
		return nil
	}
	if shebang, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(shebang, "#!") && !strings.Contains(shebang, "sh") {
		s.guessed.Store(true)
		return nil
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return err
	}
	console := writerFunc(func(text string) {
		if text = strings.TrimRight(text, "\n"); text != "" {
			s.console(text)
		}
	})
	runner, err := interp.New(
		// The interpreter makes real pipes in TMPDIR for process substitution.
		interp.Env(expand.ListEnviron("HOME=/root", "PATH=/dev/null", "TMPDIR=/dev/null")),
		interp.Dir("/"),
		interp.Params(append([]string{"--"}, args...)...),
		interp.StdIO(nil, console, console),
		interp.CallHandler(s.call),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return s.exec }),
		interp.OpenHandler(s.open),
		interp.StatHandler(s.stat),
		interp.ReadDirHandler2(func(context.Context, string) ([]fs.DirEntry, error) { return nil, nil }),
	)
	if err != nil {
		return err
	}
	return runner.Run(ctx, file)
}

// call sees each command first, builtins and functions too.
func (s *step) call(_ context.Context, args []string) ([]string, error) {
	if s.commands.Add(1) > maxCommands {
		s.guessed.Store(true)
		return nil, errors.New("the script does not end")
	}
	switch args[0] {
	case "cd", "pushd", "popd", "command", "type", "source", ".", "umask", "ulimit", "kill", "trap":
		s.guessed.Store(true)
		return []string{"true"}, nil
	case "mount_disk", "move_to_disk":
		// There are no block devices for the functions of these names to work on.
		return append([]string{"/sbin/" + args[0]}, args[1:]...), nil
	}
	return args, nil
}

func (s *step) open(_ context.Context, name string, flag int, _ os.FileMode) (io.ReadWriteCloser, error) {
	name = path.Join("/", name)
	if flag&(os.O_WRONLY|os.O_RDWR) == 0 {
		content, exists := s.read(name)
		if !exists && name != os.DevNull {
			s.guessed.Store(true)
		}
		return openFile{Reader: strings.NewReader(content), Writer: io.Discard}, nil
	}
	file := openFile{Reader: strings.NewReader(""), Writer: io.Discard}
	if name != os.DevNull {
		s.write(name, "", flag&os.O_APPEND != 0)
		file.Writer = writerFunc(func(text string) { s.write(name, text, true) })
	}
	return file, nil
}

func (s *step) stat(_ context.Context, name string, _ bool) (fs.FileInfo, error) {
	content, exists := s.read(name)
	if !exists {
		s.guessed.Store(true)
		return nil, fs.ErrNotExist
	}
	return fstest.MapFS{path.Base(name): {Data: []byte(content)}}.Stat(path.Base(name))
}

type openFile struct {
	io.Reader
	io.Writer
}

func (openFile) Close() error { return nil }

type writerFunc func(text string)

func (w writerFunc) Write(data []byte) (int, error) {
	w(string(data))
	return len(data), nil
}
