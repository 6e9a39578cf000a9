package scenario

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	classes = `items:
- {metadata: {name: good}, spec: {bootDisk: {size: 40Gi}}}
- {metadata: {name: vast}, spec: {bootDisk: {size: 2Ti}}}
- {metadata: {name: bad}, status: {conditions: [{type: ImageReady, status: "False", message: no image}]}}`
	pools = `items:
- metadata: {name: plain}
  spec: {template: {spec: {nodeClassRef: {group: karpenter.k8s.oxide, name: good}, taints: [{key: soft, effect: PreferNoSchedule}]}}}
- metadata: {name: broken}
  spec: {template: {spec: {nodeClassRef: {group: karpenter.k8s.oxide, name: bad}, taints: [{key: own, effect: NoSchedule}]}}}
- metadata: {name: vast}
  spec: {template: {spec: {nodeClassRef: {group: karpenter.k8s.oxide, name: vast}, taints: [{key: own, effect: NoSchedule}]}}}
- metadata: {name: foreign}
  spec: {template: {spec: {nodeClassRef: {group: example.com, kind: Class, name: good}, taints: [{key: own, effect: NoSchedule}]}}}
- metadata: {name: big}
  spec:
    template:
      spec:
        nodeClassRef: {group: karpenter.k8s.oxide, name: good}
        taints: [{key: own, effect: NoSchedule}]
        requirements: [{key: karpenter.k8s.oxide/instance-cpu, operator: Gt, values: ["31"]}]`
)

func parse(t *testing.T, text string, into any) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
		t.Fatal(err)
	}
}

func TestPendingPodIsToldOnlyWhatHoldsItBack(t *testing.T) {
	f := &diagnosis{view: &view{rack: rack.State{
		Quota: rack.Resources{CPUs: 100, Memory: rack.TiB, Storage: rack.TiB}, Used: rack.Resources{CPUs: 90},
		Sleds: []rack.Sled{{CPUs: 128, Memory: 100 * rack.GiB}},
	}}}
	parse(t, classes, &f.nodeClasses)
	parse(t, pools, &f.nodePools)
	in := func(pool string) string {
		return "spec: {tolerations: [{key: own}], nodeSelector: {karpenter.sh/nodepool: " + pool + "}}"
	}
	const untolerated = " does not take it: did not tolerate taint (taint=own:NoSchedule)"
	for name, tc := range map[string]struct {
		pod, karpenter string
		want           []string
	}{
		"its own class is broken": {
			in("broken"), "Failed to schedule pod, did not tolerate taint (taint=a); incompatible requirements, key karpenter.sh/nodepool",
			[]string{"OxideNodeClass bad has ImageReady false: no image"},
		},
		"its class is another provider's": {in("foreign"), "", []string{"NodePool foreign needs the Class good of example.com, which the run does not have."}},
		"its pool has only large shapes":  {in("big"), "", []string{"The quota has 10 of 100 vCPUs left, and a node for this pod needs at least 32."}},
		"its pool has large disks":        {in("vast"), "", []string{"The quota has 1Ti of 1Ti of storage left, and a node's disks need 2Ti."}},
		"it names a large shape": {
			"spec: {nodeSelector: {node.kubernetes.io/instance-type: 8-128}}", "",
			[]string{"No sled has room for a node of 8 vCPUs and 128Gi, the least that this pod needs."},
		},
		"its second affinity term matches": {
			`spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
  {matchExpressions: [{key: disk, operator: Exists}]},
  {matchExpressions: [{key: karpenter.k8s.oxide/instance-cpu, operator: In, values: ["12"]}]}]}}}}`, "",
			[]string{"The quota has 10 of 100 vCPUs left, and a node for this pod needs at least 12."},
		},
		"its pool is at its limit": {
			"spec: {}", "Failed to schedule pod, over limits (NodePool=big); over limits (NodePool=plain)",
			[]string{"Karpenter: over limits (NodePool=plain)"},
		},
		"the catalogue skips the shape that would fit": {
			"spec: {containers: [{resources: {requests: {cpu: 8}}}]}", "no instance type has the required offering",
			[]string{"The quota has 10 vCPUs, 1Ti of memory and 1Ti of storage left.", "Karpenter: no instance type has the required offering"},
		},
		"no pool takes it": {"spec: {nodeSelector: {disk: ssd}}", "", []string{
			`NodePool plain does not take it: label "disk" does not have known values`,
			"NodePool broken" + untolerated, "NodePool vast" + untolerated, "NodePool foreign" + untolerated, "NodePool big" + untolerated,
		}},
		"it is gated": {
			"{spec: {schedulingGates: [{name: a}], tolerations: [{key: own}]}, status: {conditions: [{type: PodScheduled, message: gated}]}}", "",
			[]string{"Scheduler: gated"},
		},
		"it is a daemon": {
			"{metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}, spec: {tolerations: [{key: own}]}}", "",
			[]string{"It belongs to one node, so a new one would not help."},
		},
	} {
		var pod corev1.Pod
		parse(t, tc.pod, &pod)
		if diff := cmp.Diff(tc.want, f.whyPending(&pod, tc.karpenter)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
