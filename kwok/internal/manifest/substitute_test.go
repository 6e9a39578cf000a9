package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestWhatARealClusterRunsIsMadeToRunHere(t *testing.T) {
	const (
		class = "{apiVersion: karpenter.k8s.oxide/v1alpha1, kind: OxideNodeClass, metadata: {name: a}, spec: %s}"
		pool  = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: a}, spec: {template: {spec: %s}}}"
		pod   = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: %s}"
		job   = "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: %s}}"
		pdb   = "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: a}, spec: %s}"
	)
	for name, tc := range map[string]struct{ object, spec, want, note string }{
		"RKE2 finds its servers":   {class, "{bootstrap: {family: RKE2}}", "{bootstrap:{endpoint:https://servers.invalid,family:RKE2}}", ""},
		"K3s keeps its endpoint":   {class, `{bootstrap: {family: K3s, endpoint: "https://a"}}`, "{bootstrap:{endpoint:https://a,family:K3s}}", ""},
		"an agent lifts a taint":   {pool, "{startupTaints: [{key: cni}], taints: [{key: own}]}", "{spec:{taints:[{key:own}]}}", "startup taints of NodePool a"},
		"another scheduler":        {pod, "{schedulerName: volcano, containers: []}", "{containers:[]}", "volcano does not run here"},
		"an exported scheduler":    {pod, "{schedulerName: default-scheduler, containers: []}", "schedulerName:default-scheduler", ""},
		"a variable is set twice":  {pod, "{containers: [{env: [{name: A}, {name: B}, {name: A}]}]}", "{env:[{name:A},{name:B}]}", ""},
		"an old budget":            {pdb, "{selector: {matchLabels: {a: b}}}", "{selector:{matchLabels:{a:b}}}", ""},
		"an old budget of nothing": {pdb, "{selector: {}, minAvailable: 1}", "{minAvailable:1}", ""},
		"a Job with no run time":   {job, "{metadata: {annotations: null}, spec: {containers: []}}", "delay:never", "Job default/a never finish"},
		"a Job with a run time":    {job, "{metadata: {annotations: {pod-complete.stage.kwok.x-k8s.io/delay: 2m}}, spec: {containers: []}}", "delay:2m", ""},
		"a port is named twice": {
			pod, "{containers: [{ports: [{containerPort: 53}, {containerPort: 53, protocol: TCP, hostPort: 53}, {containerPort: 53, protocol: UDP}]}]}",
			"{ports:[{containerPort:53,hostPort:53,protocol:TCP},{containerPort:53,protocol:UDP}]}", "",
		},
	} {
		set, got := load(t, write(t, t.TempDir(), "a.yaml", fmt.Sprintf(tc.object, tc.spec)))
		notes := strings.Join(set.Notes, " ")
		if !strings.Contains(got[0], tc.want) || !strings.Contains(notes, tc.note) || (tc.note == "") != (notes == "") {
			t.Errorf("%s: got %s and %q, want %s and %q", name, got[0], notes, tc.want, tc.note)
		}
	}
}

func TestOnlyWhatHasEndedIsSkipped(t *testing.T) {
	set, _ := load(t, write(t, t.TempDir(), "a.yaml", `
apiVersion: v1
kind: List
items:
- {apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: stays, annotations: {helm.sh/hook: "post-install,post-upgrade"}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-install}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: pull, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: failed}, status: {conditions: [{type: Failed, status: "True"}]}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: retrying}, status: {failed: 2}}`))
	want := []Skip{{"Job", "migrate", "a Helm hook"}, {"DaemonSet", "pull", "a Helm hook"}, {"Job", "failed", "already finished"}}
	if diff := cmp.Diff(want, set.Skipped); diff != "" {
		t.Errorf("skipped (-want +got):\n%s", diff)
	}
}

func TestAutoscalerRaisesAWorkloadToItsMinimum(t *testing.T) {
	const pair = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: %s}, spec: {%s}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {minReplicas: 4, scaleTargetRef: {kind: Deployment, name: web}}}`
	for _, tc := range []struct {
		namespace, spec string
		want            int64
	}{
		{"default", "", 4}, {"default", "replicas: 2", 4}, {"default", "replicas: 9", 0}, {"default", "replicas: 0", 0}, {"other", "", 0},
	} {
		set, _ := load(t, write(t, t.TempDir(), "a.yaml", fmt.Sprintf(pair, tc.namespace, tc.spec)))
		var got int64
		for _, minimum := range set.Minimums {
			got += minimum.Replicas
		}
		if got != tc.want || len(set.Notes) != len(set.Minimums) {
			t.Errorf("%+v: raised to %d, with the notes %q", tc, got, set.Notes)
		}
	}
}

func TestMistypedRunTimeIsRefused(t *testing.T) {
	for _, value := range []string{"90", "-1s", "5 minutes", `""`} {
		_, err := new(Loader).Load(write(t, t.TempDir(), "a.yaml",
			"{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {metadata: {annotations: {pod-complete.stage.kwok.x-k8s.io/delay: "+value+"}}}}}"))
		if err == nil || !strings.Contains(err.Error(), "a.yaml:1: Job default/a") || !strings.Contains(err.Error(), "give a duration") {
			t.Errorf("%s: got %v", value, err)
		}
	}
}
