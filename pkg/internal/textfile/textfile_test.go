package textfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

func read(t *testing.T, content string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	text, err := textfile.Read(path)
	return string(text), err
}

func TestByteOrderMarksAreDecoded(t *testing.T) {
	for _, content := range []string{"ab", "\xef\xbb\xbfab", "\xff\xfea\x00b\x00", "\xfe\xff\x00a\x00b"} {
		if got, err := read(t, content); got != "ab" || err != nil {
			t.Errorf("%q read as %q, %v", content, got, err)
		}
	}
}

func TestALargeFileIsRefused(t *testing.T) {
	if _, err := read(t, strings.Repeat("x", textfile.MaxBytes+1)); err == nil || !strings.Contains(err.Error(), "4 MiB") {
		t.Errorf("got %v, want the limit named", err)
	}
}
