//go:build guest && linux

// Package guest boots real VMs under QEMU, on the user data that the provider sent to the simulated rack.
// Everything runs in a network namespace that has only loopback. build-image.sh makes the VMs' image.
package guest

import (
	"errors"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	imageDirectory = "../../.cache/guest"
	// apiAddress is put on the namespace's loopback. To a VM, 127.0.0.1 would mean the VM itself.
	apiAddress = "192.0.2.1"
	// patience is Karpenter's own limit on a registration.
	patience = 15 * time.Minute
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	var errs []error
	for _, tool := range []string{"ip", "mcopy", "mkfs.vfat", "qemu-img", "qemu-system-x86_64"} {
		_, err := exec.LookPath(tool)
		errs = append(errs, err)
	}
	if err := errors.Join(append(errs, cluster.Isolate())...); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// lab is a simulator whose instances have no guests until a test boots one.
type lab struct {
	*cluster.Cluster
	t *testing.T
}

// startLab keeps logs and consoles in GUEST_LOGS, if that is set.
func startLab(t *testing.T) *lab {
	l := &lab{t: t}
	l.run("ip", "link", "set", "lo", "up")
	l.run("ip", "address", "replace", apiAddress+"/32", "dev", "lo")
	options := cluster.Options{Address: netip.MustParseAddr(apiAddress), Without: cluster.Guests}
	if logs := os.Getenv("GUEST_LOGS"); logs != "" {
		options.Dir = filepath.Join(logs, t.Name())
	}
	var err error
	l.Cluster, err = cluster.Start(t.Context(), options)
	l.must(err)
	t.Cleanup(l.Stop)
	return l
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) run(name string, args ...string) {
	l.t.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		l.t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
}

func (l *lab) await(what string, done func() bool) {
	l.t.Helper()
	began := time.Now()
	for !done() {
		if time.Since(began) > patience {
			l.t.Fatalf("gave up waiting until %s", what)
		}
		select {
		case process := <-l.Crashes():
			l.t.Fatal(process.Err())
		case <-time.After(time.Second):
		}
	}
	l.t.Logf("%s after %.0f s", what, time.Since(began).Seconds())
}

// launch has the provider launch an instance for a pending pod.
func (l *lab) launch(userDataFile string) (instance rack.Instance) {
	l.t.Helper()
	manifests, err := os.ReadFile("testdata/cluster.yaml")
	l.must(err)
	userData, err := os.ReadFile(userDataFile)
	l.must(err)
	l.must(l.Client.Create(l.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "user-data"},
		Data:       map[string][]byte{"data": userData},
	}))
	l.must(l.Apply(l.t.Context(), string(manifests)))
	l.await("an instance runs", func() bool {
		for _, instance = range l.Rack.State().Instances {
			return instance.BootID != ""
		}
		return false
	})
	return instance
}
