package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAnInterruptEndsTheWaitForAFile(t *testing.T) {
	for _, args := range []string{"run", "up --rack", "rack --rack"} {
		t.Run(args, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "pipe.yaml")
			if err := syscall.Mkfifo(path, 0o600); err != nil {
				t.Fatal(err)
			}
			ctx, interrupt := context.WithCancel(t.Context())
			root := newRootCommand()
			root.SetArgs(append(strings.Fields(args), path))
			root.SetErr(io.Discard)
			ended := make(chan error, 1)
			go func() { ended <- root.ExecuteContext(ctx) }()
			// This returns once the command has opened the other end.
			writer, err := os.OpenFile(path, os.O_WRONLY, 0)
			interrupt()
			if err != nil {
				t.Fatal(err)
			}
			defer writer.Close()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
}
