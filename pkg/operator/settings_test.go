package operator

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func TestAMistakeOnTheCommandLineIsNamed(t *testing.T) {
	for arg, named := range map[string]string{
		"--quota-reserve=0.1":         "whole percentage",
		"--max-concurrent-launches=0": "--max-concurrent-launches",
		"--launch-timeout=5m":         "--launch-timeout",
		"--log-level=loud":            "LOG_LEVEL",
		"--feature-gates=NodeRepair":  "feature gates",
		"--bind-address=127.0.0.1:80": "--bind-address",
		"--no-such-flag":              "no-such-flag",
		"stray":                       "stray",
	} {
		if _, err := parse([]string{arg}); err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("%s gives %v, want an error that names %s", arg, err, named)
		}
	}
}

func TestTheBindAddressFlagWinsOverItsVariable(t *testing.T) {
	t.Setenv("BIND_ADDRESS", "127.0.0.1")
	for arg, want := range map[string]string{"--version": "127.0.0.1", "--bind-address=::1": "::1", "--bind-address=": ""} {
		if s, _ := parse([]string{arg}); s.bindAddress != want {
			t.Errorf("%s gives %q, want %q", arg, s.bindAddress, want)
		}
	}
}

func TestKarpenterPassesOverOurFlags(t *testing.T) {
	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = []string{program, "--quota-reserve=10%", "--metrics-port=1"}
	if got := options.FromContext(injection.WithOptionsOrDie(t.Context(), &options.Options{}, knownFlags{})).MetricsPort; got != 1 {
		t.Errorf("the flag after ours gives %d", got)
	}
}
