// Package textfile reads the small files that users write by hand. An editor or a shell on Windows may have saved
// one with a byte order mark or as UTF-16, which must not change what it means.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the size past which a file is refused.
const MaxBytes = 4 << 20

// Read returns a file's text as UTF-8 with no byte order mark.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxBytes>>20)
	}
	return text, nil
}
