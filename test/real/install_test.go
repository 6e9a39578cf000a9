//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
)

func TestTheInstallGuide(t *testing.T) {
	l := install(t)
	var got attempt
	got.read(l.follow(t, guide.Try))
	must(t, errors.Join(got.err, want("the reply is from a pod of hello", strings.HasPrefix(got.pod, "hello-"), true)))

	nodes := l.launched(t)
	must(t, want("a node was launched", len(nodes) > 0, true))
	for _, node := range nodes {
		l.checkAgainstPlan(t, node)
	}
	must(t, want("restarts of our pods", l.run(t,
		"kubectl get pods --namespace kube-system --output jsonpath='{..containerStatuses[?(@.restartCount>0)].name}'"), ""))
	l.remove(t)
}

// checkAgainstPlan fails if the kubelet does not report its instance's shape, or has less room than Karpenter was told.
func (l *lab) checkAgainstPlan(t *testing.T, node corev1.Node) {
	t.Helper()
	instance, found := l.Rack.Instance(strings.TrimPrefix(node.Spec.ProviderID, "oxide://"))
	must(t, errors.Join(want("the Node has an instance", found, true), want("CPUs", node.Status.Capacity.Cpu().Value(), int64(instance.CPUs))))
	var claims karpv1.NodeClaimList
	must(t, l.Client.List(t.Context(), &claims, client.MatchingLabels{corev1.LabelInstanceTypeStable: node.Labels[corev1.LabelInstanceTypeStable]}))
	for name, planned := range claims.Items[0].Status.Allocatable {
		actual := node.Status.Allocatable[name]
		if ratio := actual.AsApproximateFloat64() / planned.AsApproximateFloat64(); ratio < 1 || ratio > 1.1 {
			t.Errorf("%s has %s of %s, and %s was planned", node.Name, &actual, name, &planned)
		}
	}
}

func TestTheProviderRunsUnderPodSecurityRestricted(t *testing.T) {
	l := startBare(t)
	l.follow(t, guide.Build, guide.Credentials)
	const settings = `--values values.yaml --set registry="$REGISTRY" --wait`
	l.run(t, "helm install ccm charts/oxide-cloud-controller-manager --namespace kube-system --set firewallMode=Frontend %s", settings)
	l.run(t, "kubectl create namespace karpenter")
	l.run(t, "kubectl label namespace karpenter pod-security.kubernetes.io/enforce=restricted")
	l.run(t, `kubectl oxide values --project "$PROJECT" --namespace karpenter --values-file "" | kubectl apply -f -`)
	l.run(t, "helm install provider charts/karpenter-provider-oxide --namespace karpenter %s", settings)
	if _, err := l.shell.Run(t.Context(), "kubectl run careless --namespace karpenter --image nginx"); err == nil {
		t.Fatal("the namespace admits any pod, so this test shows nothing")
	}
	l.follow(t, guide.NodePool)
	l.expose(t, app{Name: "web", Replicas: 1})
	must(t, want("nodes launched", len(l.launched(t)), 1))
}

func TestDisksAreFormattedMountedAndKeptOverAReboot(t *testing.T) {
	l := startLab(t, cluster.Options{RealGuests: &cluster.RealGuests{}, CCM: cluster.Extra{Args: []string{"--firewall-mode=Frontend"}}})
	l.run(t, `kubectl oxide init --project "$PROJECT" | kubectl apply -f -`)
	l.run(t, `kubectl patch oxidenodeclass default --type merge --patch '{"spec": {"dataDisks": [
		{"name": "pods", "size": "200Gi", "kubeletStorage": true},
		{"name": "data", "size": "10Gi", "filesystem": "xfs", "mountPath": "/var/mnt/data"}]}}'`)
	address := l.expose(t, app{Name: "web", Replicas: 1})
	node := l.launched(t)[0]
	l.checkAgainstPlan(t, node)
	inGuest := func(script string) string {
		output, err := l.Real.Exec(t.Context(), node.Name, "sh", "-c", script)
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	must(t, want("the data disk's file system", inGuest("echo kept >/var/mnt/data/note && findmnt -no FSTYPE /var/mnt/data"), "xfs"))

	instance, _ := l.Rack.Instance(node.Name)
	must(t, l.Rack.RebootSled(instance.Sled))
	eventually(t, "the kubelet to report another boot", func() error {
		var now corev1.Node
		if err := l.Client.Get(t.Context(), client.ObjectKeyFromObject(&node), &now); err != nil {
			return err
		}
		if now.Status.NodeInfo.BootID == node.Status.NodeInfo.BootID {
			return fmt.Errorf("it is still %s", now.Status.NodeInfo.BootID)
		}
		return customer.get(address).err
	})
	must(t, want("the note", inGuest("cat /var/mnt/data/note"), "kept"))
}
