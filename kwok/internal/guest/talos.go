package guest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

var (
	machineKey = regexp.MustCompile(`(?m)^machine:`)
	diskSerial = regexp.MustCompile(`^disk\.serial == ["'](.*)["']$`)
)

// TalosSystemReserved is what Talos keeps for itself if its config reserves nothing.
func TalosSystemReserved() map[string]string {
	return map[string]string{"cpu": "50m", "memory": "384Mi", "ephemeral-storage": "256Mi", "pid": "100"}
}

// isTalos goes by the user data, since a simulated image holds no operating system.
func isTalos(userData string) bool {
	return !strings.HasPrefix(userData, "#cloud-config") && !strings.HasPrefix(userData, "#!") && !isMIME(userData) &&
		machineKey.MatchString(userData)
}

func readTalos(instance rack.Instance) (*joinRequest, error) {
	config, err := parseTalos(instance.UserData)
	if err != nil {
		return nil, fmt.Errorf("talos: %w", err)
	}
	kubelet := &kubeletConfig{
		KubeletConfiguration: config.kubelet, name: cmp.Or(config.hostname, instance.Hostname), external: config.external,
	}
	if len(kubelet.SystemReserved) == 0 {
		kubelet.SystemReserved = TalosSystemReserved()
	}
	if serial := diskSerial.FindStringSubmatch(config.ephemeralDisk); serial != nil {
		var found bool
		if kubelet.disk, found = diskWithSerial(instance, serial[1]); !found {
			return nil, errors.New("talos: no disk matches the selector of the EPHEMERAL volume")
		}
	}
	if err := kubelet.setFlags(config.kubeletArgs.flags()); err != nil {
		return nil, fmt.Errorf("kubelet: %w", err)
	}
	return &joinRequest{
		program: "talos", server: config.endpoint, ca: config.ca,
		token: config.token, group: "system:bootstrappers:nodes", kubelet: kubelet,
	}, nil
}
