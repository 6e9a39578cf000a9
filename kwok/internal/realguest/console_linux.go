package realguest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// console is a guest's serial console. The rack forgets it at each start, and the log keeps it.
type console struct {
	rack            *rack.Rack
	instanceID, log string
}

func consoleLog(dir string, instance rack.Instance) string {
	return filepath.Join(dir, instance.Name+".log")
}

func (c console) Write(text []byte) (int, error) {
	_ = c.rack.WriteConsole(c.instanceID, string(text)) // Fails only if the instance is gone.
	log, err := os.OpenFile(c.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := log.Write(text)
	return n, errors.Join(err, log.Close())
}

func (c console) printf(format string, args ...any) { _, _ = fmt.Fprintf(c, format, args...) }
