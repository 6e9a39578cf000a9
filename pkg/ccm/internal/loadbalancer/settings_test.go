package loadbalancer

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestWrongFlagIsNamed(t *testing.T) {
	for _, argument := range []string{
		"--firewall-mode=Open", "--reserved-ports=6443,ssh", "--node-port-range=32767-30000",
		"--borrowable-floating-ips=a[", "--placeholder-image=", "--gc-grace-period=-1s",
	} {
		settings, flags := DefaultSettings("image"), pflag.NewFlagSet("", pflag.ContinueOnError)
		settings.AddFlags(flags)
		err := flags.Parse([]string{argument})
		if err == nil {
			err = settings.Validate()
		}
		if name, _, _ := strings.Cut(argument, "="); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", argument, err)
		}
	}
}
