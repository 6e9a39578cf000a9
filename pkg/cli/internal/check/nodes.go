package check

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

func (f *facts) distribution() []Finding {
	family, _ := f.Family()
	return one("cluster", OK, "", "%s with %s, ID %s", cmp.Or(string(family), "an unknown distribution"), output.Count(len(f.Nodes), "Node"), f.installed.ClusterID())
}

var externalProviderSetting = map[v1alpha1.BootstrapFamily]string{
	v1alpha1.FamilyRKE2:  "Set `cloud-provider-name: external` in /etc/rancher/rke2/config.yaml",
	v1alpha1.FamilyK3s:   "Add `cloud-provider=external` to kubelet-arg in /etc/rancher/k3s/config.yaml",
	v1alpha1.FamilyTalos: "Set cluster.externalCloudProvider.enabled in the machine config",
}

// initialiseWithin is far more than the CCM needs for a new Node.
const initialiseWithin = 2 * time.Minute

// classifyNodes names the Nodes by what is wrong with their cloud provider.
func (f *facts) classifyNodes(projectRead bool) (noProvider, uninitialised, otherProject, otherCloud []string) {
	for i := range f.Nodes {
		node := &f.Nodes[i]
		id := node.Spec.ProviderID
		_, inProject := f.inventory.InstanceOfNode(node.Name, id)
		tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudproviderapi.TaintExternalCloudProvider })
		established := f.now.Sub(node.CreationTimestamp.Time) > initialiseWithin && node.DeletionTimestamp == nil
		switch {
		case strings.HasPrefix(id, "k3s://"), strings.HasPrefix(id, "rke2://"), id == "" && !tainted:
			noProvider = append(noProvider, node.Name)
		case id != "" && !ownership.IsOxide(id):
			otherCloud = append(otherCloud, node.Name)
		case id != "" && projectRead && !inProject && conditions.IsReady(node) && established:
			otherProject = append(otherProject, node.Name)
		case tainted && f.installed.CCM != nil && established:
			uninitialised = append(uninitialised, node.Name)
		}
	}
	return noProvider, uninitialised, otherProject, otherCloud
}

func (f *facts) cloudProvider(projectRead bool) []Finding {
	noProvider, uninitialised, otherProject, otherCloud := f.classifyNodes(projectRead)
	family, _ := f.Family()
	reregister := "Then, a node at a time, drain it, delete the Node and restart its kubelet."
	if family == v1alpha1.FamilyRKE2 || family == v1alpha1.FamilyK3s {
		reregister += " Replace servers instead: deleting a server's Node removes it from etcd."
	}
	found := findings{check: "cloud-provider"}
	report := func(names []string, level Level, problem, fix string) {
		if len(names) > 0 {
			found.add(level, fix, "%s %s: %s", output.Count(len(names), "Node"), problem, output.Some(names))
		}
	}
	report(noProvider, Failure, "registered without the external cloud provider",
		cmp.Or(externalProviderSetting[family], "Pass the kubelet --cloud-provider=external")+". "+reregister)
	report(uninitialised, Failure, "not initialised by the CCM", "Read the CCM's log. It finds an instance by the Node's system UUID or name, in its one project.")
	report(otherProject, Warning, "with no instance in project "+f.identity.Project.Name, "Keep all of a cluster's nodes in one project: only those can hold a floating IP.")
	report(otherCloud, Warning, "of another cloud provider, which the CCM leaves alone", "Nothing, if they are not on the rack. Otherwise register them again with --cloud-provider=external.")
	return found.orOK("no Node lacks the external cloud provider")
}

func (f *facts) builtIns() []Finding {
	found := findings{check: "built-ins"}
	family, _ := f.Family()
	where := " in /etc/rancher/" + strings.ToLower(string(family)) + "/config.yaml on every server, and restart them."
	cloudController, serviceLB := f.BuiltIns()
	if len(cloudController) > 0 {
		found.add(Failure, "Set `disable-cloud-controller: true`"+where, "%s runs its own cloud controller, which claims every Node: %s", family, output.Some(cloudController))
	}
	if len(serviceLB) > 0 {
		setting := "Add `servicelb` to `disable`"
		if family == v1alpha1.FamilyRKE2 {
			setting = "Remove `enable-servicelb`"
		}
		found.add(Failure, setting+where, "%s runs ServiceLB, which overwrites the status of every LoadBalancer Service: %s", family, output.Some(serviceLB))
	}
	return found.orOK("the distribution runs no cloud controller or ServiceLB of its own")
}
