package guest

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	unitDirectory = "/etc/systemd/system/"
	// SerialLength is how much of a disk's name the guest sees as its serial.
	SerialLength = 20
)

// machine is a guest's operating system during one boot. Its files exist only in memory.
type machine struct {
	instance rack.Instance
	console  func(line string)
	// lenient keeps failed scripts from showing in cloud-init's status.
	lenient bool

	// mu guards the rest, since a script's pipelines run side by side.
	mu    sync.Mutex
	files map[string]string
	units []string
	// enabledUnits start in every later boot.
	enabledUnits []string
	devices      devices
	mounts       map[string]rack.Disk
	// kubeletMount is the mount that backs the kubelet's directory.
	kubeletMount string
	// kubeadmConfig is the file that `kubeadm join` was run with.
	kubeadmConfig string
	failed        bool
}

func newMachine(instance rack.Instance, console func(string)) *machine {
	return &machine{instance: instance, console: console, devices: devicesOf(instance), mounts: map[string]rack.Disk{}, files: map[string]string{
		"/var/lib/cloud/data/instance-id": instance.ID + "\n",
		"/sys/class/dmi/id/product_uuid":  instance.ID + "\n",
		"/etc/hostname":                   instance.Hostname + "\n",
	}}
}

func (m *machine) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *machine) read(name string) (content string, exists bool) {
	m.update(func() { content, exists = m.files[path.Clean(name)] })
	return content, exists
}

func (m *machine) write(name, content string, appending bool) {
	name = path.Clean(name)
	m.update(func() {
		if appending {
			content = m.files[name] + content
		}
		m.files[name] = content
	})
}

// list returns the paths that begin with a prefix, in order.
func (m *machine) list(prefix string) (paths []string) {
	m.update(func() { paths = slices.Sorted(maps.Keys(m.files)) })
	return slices.DeleteFunc(paths, func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

func (m *machine) startedUnits() (units []string) {
	m.update(func() { units = slices.Clone(m.units) })
	return units
}

func diskWithSerial(instance rack.Instance, serial string) (rack.Disk, bool) {
	for _, disk := range instance.Disks {
		if serialOf(disk) == serial {
			return disk, true
		}
	}
	return rack.Disk{}, false
}

// decode reads a YAML file over what is in target already. Its error leaves out the parser's, which could quote a secret.
func (m *machine) decode(file string, target any) error {
	text, exists := m.read(file)
	if !exists {
		return fmt.Errorf("%s does not exist", file)
	}
	// Going through JSON keeps a number from being taken for a string, as the real programs do.
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil || json.Unmarshal(data, target) != nil {
		return fmt.Errorf("%s is not valid YAML, or has a value of the wrong type", file)
	}
	return nil
}

// hasLinks reports whether the user data has given a disk a name of its own.
func (m *machine) hasLinks() bool { return len(m.devices) > len(m.instance.Disks) }
