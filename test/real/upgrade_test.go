//go:build real && linux

package real

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/workstation"
)

// released is where `make test-real` builds the version that users may have installed.
const released = ".cache/released"

func TestAnUpgradeFromTheReleasedVersionChangesNothing(t *testing.T) {
	l := startBare(t)
	l.follow(t, guide.Build)
	pushReleased(t)
	l.run(t, `%s/kubectl-oxide values --project "$PROJECT" --values-file values.yaml | kubectl apply -f -`, released)
	const settings = `--namespace kube-system --values values.yaml --set registry="$REGISTRY" --wait`
	l.run(t, "helm install oxide-cloud-controller-manager %s/charts/oxide-cloud-controller-manager --set firewallMode=Frontend %s", released, settings)
	l.run(t, "helm install karpenter-provider-oxide %s/charts/karpenter-provider-oxide %s", released, settings)
	l.run(t, `%s/kubectl-oxide init --project "$PROJECT" | kubectl apply -f -`, released)
	l.run(t, `kubectl patch nodepool default --type merge --patch '{"spec": {"disruption": {"consolidateAfter": "Never"}}}'`)
	address := l.expose(t, web)

	const identities = "kubectl get crds,oxidenodeclasses,nodepools,nodeclaims,nodes --output custom-columns=:metadata.name,:metadata.uid"
	before := l.run(t, identities)
	holder, _ := l.holder(address)
	unharmed(t, l.underLoad(t, address, func() {
		// Rotating the token with the new plugin must turn nothing on.
		l.follow(t, guide.Credentials, guide.Charts)
		must(t, want("lines of values.yaml with privateAddress", l.run(t, "grep --count privateAddress values.yaml || true"), "0"))
		must(t, want("the images", l.run(t, "kubectl get deployments --namespace kube-system --output jsonpath={..image} | tr ' ' '\\n' | sort -u"),
			workstation.Registry+"/karpenter-provider-oxide:0.2.0"))
		// Once these are done, both new leaders have looked at everything.
		other := app{Name: "other", Replicas: 1, CPU: "6"}
		l.expose(t, other)
		l.withdraw(t, other)
	}))
	after := l.run(t, identities)
	for line := range strings.Lines(before) {
		if !strings.Contains(strings.Join(strings.Fields(after), " "), strings.Join(strings.Fields(line), " ")) {
			t.Errorf("gone or replaced: %s", line)
		}
	}
	now, _ := l.holder(address)
	must(t, errors.Join(want("the holder", now, holder), want("drifted claims",
		l.run(t, `kubectl get nodeclaims --output jsonpath='{..conditions[?(@.type=="Drifted")].reason}'`), "")))
	// Its PodDisruptionBudget would keep the last node.
	l.withdraw(t, web)
	l.remove(t)
}

func pushReleased(t *testing.T) {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{User: "65532:65532"},
	})
	must(t, err)
	image, err = crane.Append(image, filepath.Join(checkout, released, "layer.tar"))
	must(t, err)
	must(t, crane.Push(image, workstation.Registry+"/karpenter-provider-oxide:0.1.0"))
}
