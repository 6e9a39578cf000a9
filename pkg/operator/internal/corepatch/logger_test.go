package corepatch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// counted counts how often it is encoded.
type counted struct{ times *int }

func (c counted) String() string {
	*c.times++
	return "counted"
}

func TestFieldsAreEncodedOnlyForALineThatIsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	ctx := options.ToContext(t.Context(), &options.Options{LogLevel: "info", LogOutputPaths: path, LogErrorOutputPaths: path})
	var times int
	logger := lazyLogger(ctx).WithValues("first", counted{&times}).WithValues("second", 2)

	if logger.V(1).Info("below the level"); times != 0 {
		t.Errorf("a field was encoded %d times for no line", times)
	}
	logger.Info("written")
	text, err := os.ReadFile(path)
	must(t, err)
	if want := `"first":"counted","second":2}`; !strings.Contains(string(text), want) || strings.Contains(string(text), "below the level") {
		t.Errorf("the log is %s, want one line with %s", text, want)
	}
}
