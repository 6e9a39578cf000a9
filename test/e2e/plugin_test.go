//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// plugin runs kubectl-oxide in a shell that names the simulator and nothing else.
func (s *sim) plugin(args ...string) (stdout, stderr string, code int) {
	s.t.Helper()
	program, err := cluster.FindProgram("kubectl-oxide")
	s.must(err)
	var out, errOut strings.Builder
	command := exec.CommandContext(s.t.Context(), program, args...)
	command.Env, command.Stdout, command.Stderr = append(s.Env(), "HOME="+s.Dir), &out, &errOut
	if err := command.Run(); command.ProcessState == nil {
		s.t.Fatal(err)
	}
	return out.String(), errOut.String(), command.ProcessState.ExitCode()
}

// pluginSays checks a command's exit code, and that its output has the texts however it is spaced.
func (s *sim) pluginSays(line string, wantCode int, texts ...string) error {
	s.t.Helper()
	stdout, stderr, code := s.plugin(strings.Fields(line)...)
	all := strings.Join(strings.Fields(stdout+"\n"+stderr), " ")
	missing := slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(all, text) })
	if code != wantCode || len(missing) > 0 {
		return fmt.Errorf("%s: exit code %d, want %d; missing %q in:\n%s%s", line, code, wantCode, missing, stdout, stderr)
	}
	return nil
}

func (s *sim) pluginStartControllers(clusterID string) {
	s.t.Helper()
	env := []string{"OXIDE_CLUSTER_ID=" + clusterID}
	s.must(s.StartProvider(s.ctx, cluster.Extra{Env: env}))
	s.must(s.StartCCM(s.ctx, cluster.Extra{Env: env, Args: []string{"--firewall-mode=Frontend", "--borrowable-floating-ips=www"}}))
}

// pluginDestroyCluster ends the controllers and wipes what they knew, so that the rack is left holding it all.
func (s *sim) pluginDestroyCluster(objects ...client.Object) {
	s.t.Helper()
	s.Provider.Kill()
	s.CCM.Kill()
	for _, claim := range s.claims() {
		s.must(s.Rack.HangGuest(s.instanceOf(claim.Status.ProviderID).ID))
		objects = append(objects, &claim)
	}
	for _, node := range s.nodes() {
		objects = append(objects, &node)
	}
	for _, object := range objects {
		s.must(client.IgnoreNotFound(s.Client.Patch(s.ctx, object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
		s.remove(object)
	}
}

func TestThePluginShowsAndTearsDownOneClusterOfTwo(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Without: cluster.Provider | cluster.CCM, Rack: rackWith(func(c *rack.Config) {
		c.Quota.CPUs, c.FloatingIPs = 32, []rack.Address{{Name: "www"}}
	})})
	_, err := s.Rack.AddInstance(rack.InstanceSpec{Name: "database", BootDisk: rack.GiB})
	s.must(err)
	manifests, _, _ := s.plugin("init")
	s.apply(manifests)
	web, kept, borrower := newLoadBalancer("web", 80), newLoadBalancer("kept", 81), newLoadBalancer("borrower", 82)
	kept.Annotations = map[string]string{"k8s.oxide/keep-floating-ip": "true"}
	borrower.Annotations = map[string]string{"k8s.oxide/floating-ip-name": "www"}

	// The real controllers make the first cluster's resources under one ID. The second has the same names.
	s.pluginStartControllers("first")
	pods := onePerNode(newDeployment("web", 2, "1", "1Gi"))
	s.create(pods, web)
	s.awaitPods("web", 2)
	s.awaitHolder(web)
	s.pluginDestroyCluster(pods, web, newNodePool("default"))
	first := s.Rack.Leftovers()

	s.pluginStartControllers("")
	pods, web = onePerNode(newDeployment("shop", 2, "1", "1Gi")), newLoadBalancer("web", 80)
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: pods.Namespace, Name: "never"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: pods.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0))},
	}
	s.apply(manifests)
	s.create(pods, budget, newDeployment("huge", 1, "40", "1Gi"))
	s.awaitPods("shop", 2)
	s.create(web, kept, borrower)
	address, holder := s.awaitHolder(web)
	keptAddress, _ := s.awaitHolder(kept)
	s.awaitHolder(borrower)
	s.eventually("status tells the story", func() error {
		return s.pluginSays("status", 0, "2/2", fmt.Sprintf("default/web %s %s owned", address, holder.Name), "kept", "borrowed", "Pod default/huge-", "quota has no room")
	})

	s.must(s.pluginSays("teardown", 4, "3 Services, 1 NodePool, 2 NodeClaims, 1 address, 3 rules, 2 instances, 2 disks, 1 group", "To stay: 2 addresses"))
	s.eventually("the budget blocks the teardown", func() error {
		return s.pluginSays("teardown --yes --timeout=3s", 5, "PodDisruptionBudget never")
	})
	s.must(s.pluginSays("teardown --yes --skip-drain --timeout=4m", 0, "Done."))
	keptOnly := slices.DeleteFunc(s.Rack.Leftovers(), func(left string) bool { return slices.Contains(first, left) })
	s.must(errors.Join(want("left by the second cluster", len(keptOnly), 1), want("left in all", len(s.Rack.Leftovers()), len(first)+1)))

	s.must(s.pluginSays("teardown --list", 0, "first 2 2 2 1 0 1 1"))
	s.must(s.pluginSays("teardown --cluster-id=first --yes", 4, "pass --force"))
	s.must(s.pluginSays("teardown --cluster-id=first --yes --force", 0, "Done."))
	var addresses []string
	for _, ip := range s.Rack.State().FloatingIPs {
		addresses = append(addresses, ip.IP.String())
	}
	database, _ := s.Rack.Instance("database")
	s.must(errors.Join(
		want("left", strings.Join(s.Rack.Leftovers(), ", "), keptOnly[0]),
		want("addresses", len(addresses), 2),
		want("the kept address is there", slices.Contains(addresses, keptAddress), true),
		want("the foreign instance", database.State, rack.Running),
		want("addresses that the plugin freed itself", s.Rack.Requests().From("kubectl-oxide").Of("floating_ip_delete").Total(), 1)))
}

func TestTeardownFinishesDuringAPause(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	nodeClass := newNodeClass("default")
	nodeClass.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "store", Size: resource.MustParse("10Gi"), MountPath: "/var/lib/store"}}
	s.create(nodeClass, newNodePool("default"), newDeployment("web", 1, "1", "1Gi"))
	s.awaitPods("web", 1)

	// kubectl reads YAML as a person's own manifest would be read.
	kubectl, err := s.Program("kubectl")
	s.must(err)
	apply := exec.CommandContext(t.Context(), kubectl, "apply", "-f", "-")
	apply.Env = append(s.Env(), "HOME="+s.Dir)
	apply.Stdin = strings.NewReader("apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: oxide-pause, namespace: kube-system}\r\n" +
		"data:\r\n  until: 2100-01-31T10:00:00-08:00\r\n  reason: |\r\n    by hand\r\n")
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s.must(s.pluginSays("status", 0, "paused until 2100-01-31T18:00:00Z", "by hand"))
	s.must(s.pluginSays("resume", 0, "Resumed."))

	s.must(s.pluginSays("pause --for=14h", 0, "The provider holds 1 node."))
	s.must(s.pluginSays("status", 0, "Held nodes", ": Paused"))
	s.must(s.pluginSays("teardown --yes --timeout=3m", 0, "This deletes 1 data disk", "1 pause", "Done."))
	s.must(s.pluginSays("resume", 0, "No pause was in effect."))
	s.awaitEmptyRack()
}
