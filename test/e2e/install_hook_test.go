//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

// jobsWaitForTheirProgram is needed because a simulated guest finishes a Job's pod without running anything.
const jobsWaitForTheirProgram = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: jobs-wait}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs/status]}]
  validations:
    - expression: "!has(object.status.completionTime) || 'ran' in object.metadata.labels"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: jobs-wait}
spec: {policyName: jobs-wait, validationActions: [Deny]}
`

// runJobs runs the program of each Job's pod once, as its ServiceAccount and with nothing of the rack's. It must succeed.
func (k *kubelet) runJobs() {
	k.t.Helper()
	var pods corev1.PodList
	k.must(k.Client.List(k.ctx, &pods, client.HasLabels{batchv1.JobNameLabel}))
	for _, pod := range pods.Items {
		if _, ran := k.jobOutput[pod.Name]; ran || !isOursToRun(pod) {
			continue
		}
		container := pod.Spec.Containers[0]
		program, err := k.Program(path.Base(container.Command[0]))
		k.must(err)
		kubeconfig, err := k.KubeconfigFor(k.ctx, pod.Namespace, pod.Spec.ServiceAccountName)
		k.must(err)
		cmd := exec.CommandContext(k.t.Context(), program, slices.Concat(container.Command[1:], container.Args)...)
		cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
		output, err := cmd.CombinedOutput()
		k.t.Logf("%s:\n%s", pod.Name, output)
		k.must(err)
		k.jobOutput[pod.Name] = string(output)
		k.must(k.Client.Status().Patch(k.ctx, &pod, client.RawPatch(types.MergePatchType, []byte(`{"status": {"phase": "Succeeded"}}`))))
		k.patch(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Labels[batchv1.JobNameLabel]}}, `{"metadata": {"labels": {"ran": ""}}}`)
	}
}

const storedObjects = `
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: stored}
spec:
  imageSelectorTerms: [{name: ubuntu-k8s}]
  subnetSelectorTerms: [{vpc: default, name: default}]
  bootDisk: {size: 40Gi}
  bootstrap: {family: Kubeadm}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: stored}
spec:
  template:
    spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: stored}}
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: stored}
spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.oxide, kind: OxideNodeClass, name: stored}}
`

// output runs a command and returns its output. Unlike run, it leaves the Deployments' pods simulated.
func (r *reader) output(command string) string {
	r.t.Helper()
	output, err := r.try(command)
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return output
}

func TestCRDsAndTheirObjectsOutliveEveryChangeOfTheRelease(t *testing.T) {
	t.Parallel()
	released := helm.Released(t, providerProgram)
	r := startClusterWithout(t, cluster.CRDs|cluster.Provider)
	r.env = append(r.env, "HELM_NAMESPACE=oxide", "RELEASED="+released)
	const (
		upgrade    = `helm upgrade provider charts/karpenter-provider-oxide `
		identities = `kubectl get crds,oxidenodeclasses,nodepools,nodeclaims -o custom-columns=:.metadata.name,:.metadata.uid,:.metadata.deletionTimestamp`
		nodePools  = `crd nodepools.karpenter.sh`
	)
	r.output("kubectl create namespace oxide && kubectl label namespace oxide pod-security.kubernetes.io/enforce=restricted")
	// So that the upgrade has a schema to change, whether or not one has changed since.
	r.output(`sed -i.old 's/name: Ready$/name: WasReady/' "$RELEASED"/files/crds/*oxidenodeclasses.yaml`)
	r.output(`helm install provider "$RELEASED" --set registry="$REGISTRY" --set flags.oxide-qps=20 --wait`)
	r.apply(storedObjects)
	before := r.output(identities)
	r.must(want("CRDs and objects", strings.Count(before, "<none>"), 8))
	keeps := func(command string) {
		t.Helper()
		r.output(command)
		r.must(want("CRDs and objects after "+command, r.output(identities), before))
	}

	keeps(upgrade + "--reuse-values --wait")
	marks := r.output(`kubectl get crds -o 'jsonpath={.items[*].metadata.annotations.argocd\.argoproj\.io/sync-options}'`)
	r.must(want("CRDs marked for Argo CD", strings.Count(marks, "Prune=false,Delete=false"), 5))
	r.must(want("left of the hook", r.output("kubectl get -n oxide jobs,serviceaccounts,clusterroles,clusterrolebindings -o name | grep -e -crds || true"), ""))
	if output, err := r.try("helm rollback provider 1"); err == nil || !strings.Contains(output, "conflict") {
		t.Errorf("a rollback that would downgrade a CRD ended with %v:\n%s", err, output)
	}
	keeps("helm rollback provider 1 --force-conflicts")
	keeps(upgrade + `--set registry="$REGISTRY" --set crds.install=false`)
	r.must(want("hooks run", len(r.kubelet.jobOutput), 1))

	// A later version has added a field, and GitOps goes back to this one.
	const later = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/later"
	r.output("kubectl annotate --overwrite " + nodePools + " karpenter.k8s.oxide/crd-revision=9999")
	r.output(fmt.Sprintf(`kubectl patch %s --type json -p '[{"op": "add", "path": %q, "value": {"type": "string"}}]'`, nodePools, later))
	r.output(`kubectl patch nodepool stored --type merge -p '{"spec": {"later": "kept"}}'`)
	keeps(upgrade + `--set registry="$REGISTRY"`)
	r.must(want("the later field", r.output("kubectl get nodepool stored -o jsonpath={.spec.later}"), "kept"))
	r.must(want("the hook says so", strings.Contains(fmt.Sprint(r.kubelet.jobOutput), "nodepools.karpenter.sh kept"), true))

	keeps("kubectl oxide crds | kubectl apply --server-side --force-conflicts -f -")
	r.must(want("the later field is still defined", strings.Contains(r.output("kubectl get -o json "+nodePools), `"later"`), false))
	keeps("helm rollback provider")
	keeps(shellBlocks(t, "gitops.md", "Argo CD")[0])
	keeps(`helm upgrade provider "$RELEASED" --set crds.install=false`)
	keeps("helm uninstall provider")
	keeps(`helm install provider charts/karpenter-provider-oxide --set registry="$REGISTRY"`)
}
