//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const guestToken = `
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-abcdef, namespace: kube-system}
type: bootstrap.kubernetes.io/token
stringData: {token-id: abcdef, token-secret: "0123456789abcdef", usage-bootstrap-authentication: "true"}
`

func (s *sim) addK3sGuest(name, server, token, settings string) rack.Instance {
	s.t.Helper()
	instance, err := s.Rack.AddInstance(rack.InstanceSpec{Name: name, CPUs: 2, Memory: 8 * rack.GiB, BootDisk: 40 * rack.GiB, UserData: fmt.Sprintf(`#!/bin/sh
cat >/etc/rancher/k3s/config.yaml <<END
server: %s
token: %s
%s
END
systemctl start k3s-agent
`, server, token, settings)})
	s.must(err)
	return instance
}

func (s *sim) awaitConsole(instance rack.Instance, text string) {
	s.t.Helper()
	s.eventually("the console says "+text, func() error {
		if console, err := s.Rack.Console(instance.ID); !strings.Contains(console, text) {
			return errors.Join(err, errors.New(console))
		}
		return nil
	})
}

func (s *sim) awaitReadyCondition(node *corev1.Node, status corev1.ConditionStatus) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s has Ready=%s", node.Name, status), func() error {
		s.refresh(node)
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return want("Ready", condition.Status, status)
			}
		}
		return errors.New("no Ready condition")
	})
}

func TestGuestsBehaveLikeMachines(t *testing.T) {
	t.Parallel()
	const token = "abcdef.0123456789abcdef"
	s := startSim(t, cluster.Options{
		Without: cluster.CRDs | cluster.CCM,
		Rack:    rackWith(func(c *rack.Config) { c.NodeLease = 8 * time.Second }),
	})
	// A guest may be up before the API server knows its token.
	instance := s.addK3sGuest("worker", s.Config.Host, token, "")
	s.awaitConsole(instance, "refused the join token")
	s.apply(guestToken)
	s.awaitConsole(instance, "registered node worker")
	node := &s.nodes()[0]
	s.must(want("system UUID", node.Status.NodeInfo.SystemUUID, instance.ID))
	s.create(newDeployment("web", 1, "1", "1Gi"))
	s.awaitPods("web", 1)

	t.Run("a guest that may not join says why", func(t *testing.T) {
		s := s.in(t)
		s.awaitConsole(s.addK3sGuest("token", s.Config.Host, "abcdef.ffffffffffffffff", ""), "refused the join token")
		s.awaitConsole(s.addK3sGuest("ca", s.Config.Host, "K10ffff::"+token, ""), "not signed by the CA")
		s.awaitConsole(s.addK3sGuest("server", "https://elsewhere.invalid:6443", token, ""), "cannot reach")
		s.awaitConsole(s.addK3sGuest("taint", s.Config.Host, token, "node-taint: a=b:Sometimes"), "unable to register")
		s.must(want("Nodes", len(s.nodes()), 1))
	})

	t.Run("the API server dials no node", func(t *testing.T) {
		s := s.in(t)
		// Were the connection not blocked, it would go no further than this machine.
		s.must(s.Client.Status().Patch(s.ctx, node, client.RawPatch(types.MergePatchType,
			fmt.Appendf(nil, `{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%s}}}}`,
				s.RackURL[strings.LastIndex(s.RackURL, ":")+1:]))))
		reply, err := s.Clientset.CoreV1().Pods("default").GetLogs(s.pods("web")[0].Name, &corev1.PodLogOptions{}).DoRaw(s.ctx)
		if err == nil || !strings.Contains(string(reply), "never-dialled") {
			t.Errorf("asking for a pod's log gave %v: %s", err, reply)
		}
	})

	t.Run("heartbeats stop and resume", func(t *testing.T) {
		s := s.in(t)
		s.must(s.Rack.HangGuest(instance.ID))
		s.awaitReadyCondition(node, corev1.ConditionUnknown)
		s.eventually("the pod is not ready", func() error { return want("ready", podIsReady(s.pods("web")[0]), false) })
		address := s.pods("web")[0].Status.PodIP
		s.must(s.Rack.ResumeGuest(instance.ID))
		s.awaitReadyCondition(node, corev1.ConditionTrue)
		s.awaitPods("web", 1)
		s.must(want("pod IP", s.pods("web")[0].Status.PodIP, address))
	})

	t.Run("a reboot needs no token and changes the boot ID", func(t *testing.T) {
		s := s.in(t)
		s.must(s.Delete(s.ctx, guestToken))
		before := node.Status.NodeInfo.BootID
		s.must(s.Rack.PowerOff(instance.ID))
		s.awaitReadyCondition(node, corev1.ConditionUnknown)
		s.must(s.Rack.ForceState(instance.ID, rack.Running))
		s.awaitReadyCondition(node, corev1.ConditionTrue)
		s.must(want("the boot ID is the same", node.Status.NodeInfo.BootID == before, false))
	})
}

func TestRackCommandBringsFixedNodesToAnotherCluster(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Without: cluster.Rack | cluster.CRDs})
	rackFile := filepath.Join(t.TempDir(), "rack.yaml")
	s.must(os.WriteFile(rackFile, []byte(`fixedNodes: [{name: control, count: 2, labels: {node-role.kubernetes.io/control-plane: ""}}]`), 0o600))
	_, err := s.Run(cluster.Command{Name: "oxide-sim", Args: []string{"rack", "--rack", rackFile, "--kubeconfig", s.Kubeconfig}})
	s.must(err)
	s.eventually("both have joined with their label", func() error {
		var nodes corev1.NodeList
		s.must(s.Client.List(s.ctx, &nodes, client.HasLabels{"node-role.kubernetes.io/control-plane"}))
		return want("Nodes", len(nodes.Items), 2)
	})
}
