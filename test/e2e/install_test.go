//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

var leaderLeases = map[string]string{providerProgram: "karpenter-leader-election", ccmProgram: "cloud-controller-manager"}

// startBareCluster has one control-plane node and nothing of ours.
func startBareCluster(t *testing.T) *reader {
	return startClusterWithout(t, cluster.CRDs|cluster.Provider|cluster.CCM)
}

func startClusterWithout(t *testing.T, parts cluster.Part) *reader {
	helm.Require(t)
	const role = "node-role.kubernetes.io/control-plane"
	return newReader(startSim(t, cluster.Options{
		Without: parts,
		Rack: rackWith(func(c *rack.Config) {
			c.FixedNodes = []rack.FixedNode{{
				Name:   "control-plane",
				Labels: map[string]string{role: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""},
				Taints: []rack.Taint{{Key: role, Effect: "NoSchedule"}},
			}}
		}),
	}))
}

func TestFollowingTheInstallPage(t *testing.T) {
	t.Parallel()
	const page, credentials = "install.md", "3. Give the cluster its credentials"
	r := startBareCluster(t)
	r.follow(page, credentials)
	r.follow(page, "4. Install the charts")
	r.must(want("running replicas", len(r.kubelet.running), 4))
	r.follow(page, "5. Make a NodeClass and a NodePool")
	r.follow(page, "6. Try it")
	r.awaitPods("hello", 4)
	r.run(fmt.Sprintf("grep -F http://%s:8000 curled", r.Rack.State().FloatingIPs[0].IP))

	// What follows needs the standbys, and a token that arrived while they ran.
	token := r.Rack.AddToken(r.Rack.Config().Roles, time.Time{})
	r.logIn(token)
	r.follow(page, credentials)
	r.must(r.Rack.RevokeToken(r.Rack.Token()))
	r.killLeaders()

	r.create(newDeployment("large", 1, "24", "24Gi"), newLoadBalancer("large", 443))
	r.awaitPods("large", 1)
	r.run("kubectl wait --for=condition=k8s.oxide/Ready service/large --timeout=4m")
	r.checkMonitoring()

	r.follow(page, "Remove")
	r.must(want("left on the rack", strings.Join(r.Rack.Leftovers(), ", "), ""))
	r.must(want("writes to what is not ours", strings.Join(r.Rack.Tampered(), ", "), ""))
}

// killLeaders kills, of each program's replicas, the one that leads, and waits until the other does.
func (r *reader) killLeaders() {
	holders := map[string]string{}
	for program := range leaderLeases {
		holders[program] = r.leaseHolder(program)
	}
	for name, process := range r.kubelet.running {
		if r.kubelet.hasLogged(process, "Successfully acquired lease") {
			process.Kill()
			r.t.Log("killed", name)
		}
	}
	for program, old := range holders {
		r.must(want("replicas of "+program+" left", len(r.alive(program)), 1))
		r.eventually("the standby of "+program+" leads", func() error { return want("same leader", r.leaseHolder(program) == old, false) })
	}
}

func (r *reader) leaseHolder(program string) string {
	var lease coordinationv1.Lease
	r.must(r.Client.Get(r.ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: leaderLeases[program]}, &lease))
	return *lease.Spec.HolderIdentity
}

func (r *reader) alive(program string) (processes []*podProcess) {
	for _, process := range r.kubelet.running {
		if process.pod.Spec.Containers[0].Name == program && process.Err() == nil {
			processes = append(processes, process)
		}
	}
	return processes
}

func TestAReleaseOfOxidesChartMovesToOursAndBack(t *testing.T) {
	t.Parallel()
	r := startBareCluster(t)
	theirs, err := filepath.Abs("../charts/testdata/oxide-chart")
	r.must(err)
	r.env = append(r.env, "RELEASE=ccm", "THEIRS="+theirs, "HOST="+r.RackURL, "TOKEN="+r.Rack.Token())
	r.run(`kubectl create secret generic ccm-oxide-cloud-controller-manager --namespace kube-system \
		--from-literal=oxide-host="$HOST" --from-literal=oxide-token="$TOKEN" --from-literal=oxide-project="$PROJECT"`)
	r.run(`helm install ccm "$THEIRS" --namespace kube-system --wait`)
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "ccm-" + ccmProgram}}
	r.refresh(deployment)
	before := deployment.DeepCopy()

	for flags, message := range map[string]string{
		"--reuse-values": "Oxide's own image",
		"--reuse-values --set deployment.image.name=ours": "--reset-values",
	} {
		output, err := r.try("helm upgrade ccm charts/oxide-cloud-controller-manager --namespace kube-system " + flags)
		if err == nil || !strings.Contains(output, message) {
			t.Errorf("%s: want a failure that says %q, got %s", flags, message, output)
		}
	}

	r.follow("migrating.md", "Move")
	r.eventually("the Node is initialised", func() error { return want("has a provider ID", r.nodes()[0].Spec.ProviderID != "", true) })
	r.run("kubectl rollout restart deployment ccm-oxide-cloud-controller-manager --namespace kube-system")
	r.run("kubectl rollout status deployment ccm-oxide-cloud-controller-manager --namespace kube-system --timeout=4m")
	r.consistently("two replicas share the one node's port", 3*time.Second, func() error { return want("replicas", len(r.alive(ccmProgram)), 2) })

	r.follow("migrating.md", "Go back")
	deployment = &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: before.Namespace, Name: before.Name}}
	r.refresh(deployment)
	r.must(errors.Join(want("the Deployment's UID", deployment.UID, before.UID),
		want("the pods after the rollback", deployment.Spec.Template.Spec.String(), before.Spec.Template.Spec.String())))
}
