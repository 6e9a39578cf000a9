package corepatch

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// managerOptions runs Karpenter's own start-up as far as the manager, and returns what that would be built with.
func managerOptions(t *testing.T, bindAddress string) (got manager.Options) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL), 0o600))
	t.Setenv("KUBECONFIG", kubeconfig)

	args, newManager := os.Args, controllerruntime.NewManager
	defer func() {
		os.Args, controllerruntime.NewManager = args, newManager
		if failure := recover(); got.BaseContext == nil {
			t.Fatalf("Karpenter no longer builds its manager through controllerruntime.NewManager: %v", failure)
		}
	}()
	os.Args = []string{"provider", "--metrics-port=1", "--health-probe-port=2"}
	controllerruntime.NewManager = func(config *rest.Config, opts manager.Options) (manager.Manager, error) {
		if config.WrapTransport == nil {
			t.Error("the manager's requests do not pass through the filter of undecodable values")
		}
		got = opts
		return nil, errors.New("far enough") // Karpenter panics.
	}
	_, _, _ = NewOperator(bindAddress)
	return got
}

func TestKarpentersServersListenOnTheBindAddress(t *testing.T) {
	for bindAddress, host := range map[string]string{"": "", "127.0.0.1": "127.0.0.1", "::1": "[::1]"} {
		opts := managerOptions(t, bindAddress)
		if opts.Metrics.BindAddress != host+":1" || opts.HealthProbeBindAddress != host+":2" || opts.PprofBindAddress != "" {
			t.Errorf("%q gives metrics on %q, probes on %q and profiles on %q",
				bindAddress, opts.Metrics.BindAddress, opts.HealthProbeBindAddress, opts.PprofBindAddress)
		}
	}
}

func TestKarpentersManagerGetsOurClientAndATrimmedCache(t *testing.T) {
	opts := managerOptions(t, "")
	kube, err := opts.NewClient(&rest.Config{Host: "http://127.0.0.1"}, client.Options{}) // It sends nothing.
	must(t, err)
	if _, patched := kube.(claimWriter); !patched {
		t.Errorf("the client is a %T", kube)
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}}}
	_, err = opts.Cache.DefaultTransform(node)
	if must(t, err); node.ManagedFields != nil {
		t.Errorf("the cache keeps %v", node.ManagedFields)
	}
	for kind, own := range opts.Cache.ByObject {
		if own.Transform != nil {
			t.Errorf("Karpenter has a transform of its own for %T, which wins over ours", kind)
		}
	}
}
