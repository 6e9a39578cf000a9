package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func (f *facts) controllers() []Finding {
	found := findings{check: "controllers"}
	if len(f.installed.Controllers()) == 0 {
		return one(found.check, Skipped, "", "neither chart is installed in the cluster")
	}
	if f.installed.CCM == nil {
		found.add(Failure, "Install the "+cluster.CCMName+" chart.", "the provider is installed without the CCM, so its nodes stay tainted as uninitialised")
	}
	for _, c := range f.installed.Controllers() {
		name := cluster.Name(c.Deployment)
		switch ready := int(c.Deployment.Status.ReadyReplicas); {
		case c.SecretMissing:
			found.add(Failure, "Run `"+c.SecretCommand()+"`.", "%s needs the Secret %s, which does not exist", name, c.Secret)
		case ready == 0:
			found.add(Failure, f.fixForNoPod(c), "%s has no ready pod", name)
		default:
			found.add(OK, "", "%s has %s", name, output.Count(ready, "ready pod"))
		}
	}
	return found.all
}

// fixForNoPod knows the two ways in which a new cluster stops a pod on the host's network.
func (f *facts) fixForNoPod(c *cluster.Controller) string {
	pod := c.Deployment.Spec.Template.Spec
	if slices.ContainsFunc(c.Deployment.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return strings.Contains(c.Message, "violates PodSecurity") }) {
		return fmt.Sprintf("Pod Security refuses its pods. Run `kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged`.", c.Deployment.Namespace)
	}
	fix := fmt.Sprintf("See why with `kubectl -n %s describe pods -l %s`.", c.Deployment.Namespace, c.Selector())
	direct := slices.ContainsFunc(pod.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name == "KUBERNETES_SERVICE_HOST" })
	if pod.HostNetwork && !direct && f.Proxy().Name != cluster.KubeProxy {
		fix += " With no kube-proxy, it may not reach the API server's cluster IP: set the chart value apiServer to " + cmp.Or(f.DirectAPIServer(), "a direct address") + "."
	}
	return fix
}

// agreement compares the two binaries by their settings, and by what they have left on Nodes and on the rack.
func (f *facts) agreement() []Finding {
	found := findings{check: "agreement"}
	if provider, ccm := f.installed.Provider, f.installed.CCM; provider != nil && ccm != nil {
		silo := cmp.Or(f.identity.User.SiloName, "the silo's name")
		for _, setting := range []struct{ name, key, provider, ccm string }{
			{"cluster ID", "oxide.clusterID", provider.ClusterID, ccm.ClusterID},
			{"region", "oxide.region", cmp.Or(provider.Region, silo), cmp.Or(ccm.Region, silo)},
			{"zone", "oxide.zone", cmp.Or(provider.Zone, silo), cmp.Or(ccm.Zone, silo)},
		} {
			if setting.provider != setting.ccm {
				found.add(Failure, "Give both charts the same "+setting.key+".", "the provider's %s is %s, but the CCM's is %s", setting.name, setting.provider, setting.ccm)
			}
		}
	}
	if len(found.all) == 0 {
		f.compareZones(&found)
		f.compareMarks(&found)
	}
	return found.orOK("settings, Nodes and marks agree on the cluster ID, the region and the zone")
}

// compareZones works because the provider labels the claim, and the CCM the Node.
func (f *facts) compareZones(found *findings) {
	nodes := map[string]*corev1.Node{}
	for i := range f.Nodes {
		nodes[f.Nodes[i].Name] = &f.Nodes[i]
	}
	for _, label := range []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone} {
		i := slices.IndexFunc(f.NodeClaims, func(claim karpv1.NodeClaim) bool {
			node := nodes[claim.Status.NodeName]
			return node != nil && node.Labels[label] != "" && claim.Labels[label] != "" && node.Labels[label] != claim.Labels[label]
		})
		if i >= 0 {
			claim := &f.NodeClaims[i]
			found.add(Failure, "Give both charts the same oxide.region and oxide.zone.", "%s is %s on NodeClaim %s, but the CCM set %s on its Node",
				label, claim.Labels[label], claim.Name, nodes[claim.Status.NodeName].Labels[label])
		}
	}
}

func (f *facts) compareMarks(found *findings) {
	id := f.installed.ClusterID()
	others := map[string][]string{} // what carries each other cluster ID
	for _, n := range f.NodeInstances(f.inventory) {
		if mark, ok := ownership.ParseMark(n.Instance.Description); ok && mark.Cluster != id {
			others[mark.Cluster] = append(others[mark.Cluster], "Node "+n.Node.Name)
		}
	}
	for _, address := range f.inventory.Addresses() {
		mark, ok := ownership.ParseMark(address.Description)
		// Another cluster may share an address under the same namespace and key, but then no Service here shows it.
		_, _, sharedKey := servicespec.SplitName(mark)
		if ok && mark.Cluster != id && slices.ContainsFunc(f.Services, func(service corev1.Service) bool {
			return servicespec.IsOwner(&service, mark) && (sharedKey == "" || cluster.HasAddress(&service, address))
		}) {
			others[mark.Cluster] = append(others[mark.Cluster], cluster.OwnerName(mark))
		}
	}
	for _, other := range slices.Sorted(maps.Keys(others)) {
		found.add(Failure, "If this cluster was restored or its ID changed, set oxide.clusterID to "+other+" in both charts.",
			"the cluster's ID is %s, but the rack has %s under the ID %s", id, output.Some(others[other]), other)
	}
}

func (f *facts) nodeClasses() []Finding {
	found := findings{check: "node-classes"}
	if len(f.NodeClasses)+len(f.NodePools) == 0 {
		return one(found.check, Skipped, "", "there is no OxideNodeClass or NodePool yet; `kubectl oxide init` prints a pair")
	}
	for i := range f.NodeClasses {
		if class := &f.NodeClasses[i]; cluster.Unready(class) != "" {
			found.add(Failure, "Do as the condition says: `kubectl describe oxidenodeclass "+class.Name+"`.", "OxideNodeClass %s is not ready: %s", class.Name, cluster.Unready(class))
		}
	}
	cni, taints := f.StartupTaints()
	for _, pool := range f.NodePools {
		if name := pool.Spec.Template.Spec.NodeClassRef.Name; !f.HasNodeClass(name) {
			found.add(Failure, "Create it, or correct the NodePool's nodeClassRef.", "NodePool %s names the OxideNodeClass %s, which does not exist", pool.Name, name)
		}
		for _, taint := range taints {
			if !slices.ContainsFunc(pool.Spec.Template.Spec.StartupTaints, func(t corev1.Taint) bool { return t.Key == taint.Key }) {
				found.add(Warning, "Add "+taint.ToString()+" to its startupTaints.", "NodePool %s lacks %s's startup taint, so Karpenter may launch a second node for the same pods", pool.Name, cni)
			}
		}
		obstacle := nominated.Obstacle(f.DaemonSets, pool.Spec.Template.Spec.StartupTaints)
		if obstacle != "" && pool.Spec.Replicas == nil && f.installed.KeepsNominations() {
			found.add(Warning, obstacle, "NodePool %s's new nodes cannot be kept for the pods that they were sized for, which may waste some of the rack", pool.Name)
		}
	}
	return found.orOK("%s ready, for %s", output.Count(len(f.NodeClasses), "OxideNodeClass"), output.Count(len(f.NodePools), "NodePool"))
}

// omni is only a note, since nothing in a Talos cluster shows whether Omni manages it.
func (f *facts) omni() []Finding {
	var exposed []string
	for _, pool := range f.NodePools {
		// The worker config may set the annotation, which then shows only on Nodes.
		_, exempt := pool.Spec.Template.Annotations[cluster.OmniAuditSkip]
		if !exempt && !slices.ContainsFunc(f.Nodes, func(node corev1.Node) bool {
			return node.Labels[karpv1.NodePoolLabelKey] == pool.Name && metav1.HasAnnotation(node.ObjectMeta, cluster.OmniAuditSkip)
		}) {
			exposed = append(exposed, pool.Name)
		}
	}
	if family, _ := f.Family(); family != v1alpha1.FamilyTalos || len(exposed) == 0 {
		return nil
	}
	return one("omni", Skipped, "", "if Omni manages this cluster, it deletes NotReady nodes of NodePool %s: they need the annotation %s, and the cluster features.enableNodeAuditSkip",
		output.Some(exposed), cluster.OmniAuditSkip)
}

func (f *facts) services() []Finding {
	found := findings{check: "services"}
	if len(f.Services)+len(f.waiting.services) == 0 {
		return one(found.check, Skipped, "", "there is no LoadBalancer Service yet")
	}
	for i := range f.Services {
		service := &f.Services[i]
		if _, err := servicespec.Parse(service); err != nil {
			found.add(Failure, "Correct the Service. Until then the CCM changes none of its addresses.", "Service %s: %v", cluster.Name(service), err)
		}
		for _, conflict := range f.HostPortConflicts(service) {
			found.add(Failure, "Give the Service another port or a routed address, or let it select that DaemonSet's pods.", "Service %s is not served, and %s", cluster.Name(service), conflict)
		}
	}
	found.all = append(found.all, f.waiting.services...)
	return found.orOK("%s with valid settings", output.Count(len(f.Services), "LoadBalancer Service"))
}
