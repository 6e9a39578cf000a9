//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/guide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/workstation"
)

var web = app{Name: "web", Replicas: 2, Apart: true, CPU: "500m"}

// TestUnderLoad keeps one installation and one Service through all its cases, as a real cluster would.
func TestUnderLoad(t *testing.T) {
	l := install(t)
	l.run(t, `kubectl patch nodepool default --type merge --patch '{"spec": {"disruption": {"consolidateAfter": "Never"}}}'`)
	address := l.expose(t, web)
	for _, c := range []struct {
		name string
		do   func(*testing.T, netip.Addr)
		// harmless cases move no address and stop no pod of the app.
		harmless bool
	}{
		{"the provider's leader is deleted", l.deleteLeader("karpenter-leader-election"), true},
		{"the CCM's leader is deleted", l.deleteLeader("cloud-controller-manager"), true},
		{"the token is rotated", l.rotateToken, true},
		// These also show that the new leaders work, with the new token.
		{"an image roll", l.rollImage, false},
		{"the holder is killed", l.killHolder, false},
		{"a consolidation", l.consolidate, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			made := l.underLoad(t, address, func() { c.do(t, address) })
			must(t, want("the Service's address", l.ingress(t, web.Name)[0], address))
			if c.harmless {
				unharmed(t, made)
			}
		})
	}
	l.remove(t)
}

func (l *lab) deleteLeader(lease string) func(*testing.T, netip.Addr) {
	return func(t *testing.T, _ netip.Addr) {
		leader := func() string {
			found, err := l.Clientset.CoordinationV1().Leases("kube-system").Get(t.Context(), lease, metav1.GetOptions{})
			must(t, err)
			return ptr.Deref(found.Spec.HolderIdentity, "")
		}
		old := leader()
		// A pod on the host's network has its node's name, so only its log tells which replica leads.
		var leaders []string
		for pod := range strings.FieldsSeq(l.run(t, "kubectl get pods --namespace kube-system --output name")) {
			_, err := l.shell.Run(t.Context(), fmt.Sprintf(
				"kubectl logs --namespace kube-system %s | grep -i 'successfully acquired lease.*%s' >/dev/null", pod, lease))
			if err == nil {
				leaders = append(leaders, pod)
			}
		}
		must(t, want("leaders", len(leaders), 1))
		l.run(t, "kubectl delete --namespace kube-system %s", leaders[0])
		began := time.Now()
		eventually(t, "another leader", func() error {
			return want("the lease has the old holder or none", slices.Contains([]string{old, ""}, leader()), false)
		})
		t.Logf("another replica led %.0f s after the pod was gone", time.Since(began).Seconds())
		l.run(t, "kubectl rollout status deployment --namespace kube-system --timeout=%s", patience)
	}
}

// rotateToken revokes the old token once the kubelet has given every pod the new one.
func (l *lab) rotateToken(t *testing.T, _ netip.Addr) {
	must(t, l.shell.LogIn(l.Rack.AddToken(l.Rack.Config().Roles, time.Time{})))
	l.follow(t, guide.Credentials)
	eventually(t, "the old token to leave the pods", func() error {
		time.Sleep(2 * time.Second)
		output, err := l.Real.Exec(t.Context(), "control-plane", "sh", "-c", "cat /var/lib/kubelet/pods/*/volumes/*/oxide/*token")
		return errors.Join(err, want("a pod has the old token", strings.Contains(string(output), l.Rack.Token()), false))
	})
	must(t, l.Rack.RevokeToken(l.Rack.Token()))
}

func (l *lab) rollImage(t *testing.T, _ netip.Addr) {
	l.rollAll(t)
	l.run(t, "kubectl rollout status deployment/%s --timeout=%s", web.Name, patience)
}

func (l *lab) killHolder(t *testing.T, address netip.Addr) {
	from, _ := l.holder(address)
	must(t, l.Rack.PowerOff(from))
	eventually(t, "the dead node to be replaced", func() error {
		nodes := l.launched(t)
		dead := slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Name == from })
		return errors.Join(want("the dead node is there", dead, false), want("nodes", len(nodes), web.Replicas))
	})
	l.run(t, "kubectl rollout status deployment/%s --timeout=%s", web.Name, patience)
}

// consolidate leaves a node with no pods as the holder, so that it is the one that Karpenter removes.
func (l *lab) consolidate(t *testing.T, address netip.Addr) {
	from, _ := l.holder(address)
	l.run(t, `kubectl annotate pods --field-selector spec.nodeName=%s --selector app=%s controller.kubernetes.io/pod-deletion-cost=-1`, from, web.Name)
	l.run(t, "kubectl scale deployment/%s --replicas=1", web.Name)
	l.run(t, `kubectl patch nodepool default --type merge --patch '{"spec": {"disruption": {"consolidateAfter": "0s"}}}'`)
	eventually(t, "the holder to be removed", func() error {
		_, exists := l.Rack.Instance(from)
		return errors.Join(want("it exists", exists, false), want("nodes", len(l.launched(t)), 1))
	})
}

// A node's connections come from its floating IP, so the CCM loses the reply to a detach from its own node.
func TestAnAddressLeavesTheNodeThatTheCCMRunsOn(t *testing.T) {
	options, err := workstation.BareCluster(checkout)
	must(t, err)
	options.Rack.FixedNodes = []rack.FixedNode{{Name: "node", Count: 2}}
	l := startLab(t, options)
	l.follow(t, guide.Build, guide.Credentials)
	l.run(t, `helm install ccm charts/oxide-cloud-controller-manager --namespace kube-system --values values.yaml \
		--set registry="$REGISTRY",firewallMode=Frontend,deployment.replicas=1 --wait`)
	address := l.expose(t, app{Name: "web", Replicas: 2, Apart: true})
	from, _ := l.holder(address)
	l.run(t, `kubectl patch deployment ccm-oxide-cloud-controller-manager --namespace kube-system \
		--patch '{"spec": {"template": {"spec": {"nodeName": %q}}}}'`, from)
	l.run(t, "kubectl rollout status deployment --namespace kube-system --timeout=%s", patience)
	// The new pod leads once it has served another Service.
	l.run(t, "kubectl create service loadbalancer other --tcp 81")
	l.run(t, "kubectl wait --for=condition=k8s.oxide/Ready service/other --timeout=%s", patience)
	l.run(t, "kubectl delete service other")

	l.underLoad(t, address, func() {
		l.run(t, "kubectl taint node %s karpenter.sh/disrupted:NoSchedule", from)
		eventually(t, "the move", func() error {
			to, _ := l.holder(address)
			return want("the address is on its old holder or none", to == from || to == "", false)
		})
	})
}
