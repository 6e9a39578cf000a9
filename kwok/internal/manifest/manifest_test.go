package manifest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// load returns the set, and each object as its name, its metadata and its spec.
func load(t *testing.T, path string) (Set, []string) {
	t.Helper()
	set, err := new(Loader).Load(path)
	if err != nil {
		t.Fatal(err)
	}
	var objects []string
	for _, o := range set.Objects {
		text, err := json.Marshal([]any{o.Object["metadata"], o.Object["spec"], o.Object["status"]})
		if err != nil {
			t.Fatal(err)
		}
		objects = append(objects, o.GetKind()+" "+strings.ReplaceAll(string(text), `"`, ""))
	}
	return set, objects
}

func TestExportBecomesFreshObjectsWithNoPodCountedTwice(t *testing.T) {
	set, got := load(t, "testdata/export.yaml")
	want := []string{
		"PersistentVolumeClaim [{name:data,namespace:shop},{},null]",
		"Deployment [{name:web,namespace:shop},{replicas:2,template:{metadata:{labels:{released:2026-01-02}},spec:{containers:[{name:web}],serviceAccountName:web}}},null]",
		"Pod [{name:db-1,namespace:shop},{containers:[{name:db}]},null]",
		"Service [{name:web,namespace:shop},{type:LoadBalancer},null]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]Skip{
		{"Pod", "web-5d8f-x2x9k", "its owner makes it"},
		{"Pod", "migrate", "already finished"},
		{"Service", "kubernetes", "not a load balancer"},
		{"HorizontalPodAutoscaler", "web", "there are no metrics: use a scale step"},
	}, set.Skipped); diff != "" {
		t.Errorf("skipped (-want +got):\n%s", diff)
	}
	if got := set.Objects[1].ServiceAccount() + " " + set.Objects[2].ServiceAccount(); got != "web default" {
		t.Errorf("service accounts = %q", got)
	}
}

func TestManifestsAsToolsAndEditorsWriteThem(t *testing.T) {
	const clean = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  hostNetwork: yes\n"
	for name, text := range map[string]string{
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"JSON":         "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\t\"metadata\": {\"name\": \"a\"}, \"spec\": {\"hostNetwork\": true}\n}\n",
		"helm template": "---\n# Source: empty.yaml\n---\n# Source: pod.yaml\n" + clean + "  nodeSelector:\n---\n" +
			"apiVersion: v1\nkind: Pod\nmetadata: {name: test, annotations: {helm.sh/hook: test}}\n",
	} {
		_, got := load(t, write(t, t.TempDir(), "pod.yaml", text))
		if diff := cmp.Diff([]string{"Pod [{name:a,namespace:default},{hostNetwork:true},null]"}, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFoldersAreReadToAnyDepthWithoutHiddenFiles(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a/b/ns.YML", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
	write(t, dir, "README.md", "# not a manifest")
	write(t, dir, ".github/ci.yaml", "on: push")
	if _, got := load(t, dir); len(got) != 1 {
		t.Errorf("objects = %q, want the namespace alone", got)
	}
}

func TestAnEmptyFileInAFolderIsNotedButACommentedOutOneIsNot(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "ns.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
	write(t, dir, "off.yaml", "# kind: Pod\n")
	write(t, dir, "shop.yaml", "")
	set, got := load(t, dir)
	if len(got) != 1 {
		t.Errorf("objects = %q, want the namespace alone", got)
	}
	if len(set.Notes) != 1 || !strings.Contains(set.Notes[0], "shop.yaml is empty") {
		t.Errorf("notes = %q, want the empty file alone to be named", set.Notes)
	}
}

func TestNodeClassThatNeedsSecretsJoinsWithKubeadm(t *testing.T) {
	set, got := load(t, write(t, t.TempDir(), "class.yaml", `
apiVersion: karpenter.k8s.oxide/v1alpha1
kind: OxideNodeClass
metadata: {name: a}
spec: {bootstrap: {family: Talos, talosConfigSecretRef: {name: talos, key: config}}, kubelet: {maxPods: 30, systemReserved: {cpu: 1}}}`))
	const reserved = "systemReserved:{cpu:1,ephemeral-storage:256Mi,memory:384Mi,pid:100}"
	if want := "OxideNodeClass [{name:a},{bootstrap:{family:Kubeadm},kubelet:{maxPods:30," + reserved + "}},null]"; got[0] != want || len(set.Notes) != 1 {
		t.Errorf("got %s with notes %q, want %s with one", got[0], set.Notes, want)
	}
}

func TestNoWorkloadIsLostWithoutAWord(t *testing.T) {
	const job, web = "{apiVersion: batch/v1, kind: Job, metadata: {generateName: run-}}\n---\n",
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {paused: true}}\n---\n"
	set, got := load(t, write(t, t.TempDir(), "all.yaml", job+job+web+web))
	if diff := cmp.Diff([]string{
		"Deployment [{name:web,namespace:default},{},null]", "Deployment [{name:web,namespace:default},{},null]",
		"Job [{name:run-0,namespace:default},null,null]", "Job [{name:run-1,namespace:default},null,null]",
	}, got); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
	if len(set.Notes) != 1 || !strings.Contains(set.Notes[0], "Deployment default/web counts once") {
		t.Errorf("notes = %q", set.Notes)
	}
}

func TestMistakesAreNamedWithFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"---\n\nreplicaCount: 3":                                                "bad.yaml:3: not a Kubernetes object",
		"apiVersion: apps/v1\nkind: deployment":                                 "bad.yaml:1: apps/v1 deployment is not a kind: it is Deployment",
		"apiVersion: v1\nkind: Deployment":                                      `in the API group "apps"`,
		"apiVersion: apps/v1\nkind: Deploymnet":                                 `apps/v1 has no kind "Deploymnet"`,
		"# helm failed\n":                                                       "bad.yaml holds no object",
		"apiVersion: karpenter.sh/v1beta1\nkind: NodePool\nmetadata: {name: a}": "bad.yaml:1: NodePool a: karpenter.sh/v1beta1 is not served: use karpenter.sh/v1",
		"apiVersion: v1\nkind: Pod":                                             "the Pod has no metadata.name",
		"apiVersion: v1\nkind: List\nitems: [3]":                                "items[0]: not a Kubernetes object",
		"apiVersion: v1\nkind: Pod\nspec:\n\tkey: 1":                            "bad.yaml:4: found character that cannot start any token",
	} {
		if _, err := new(Loader).Load(write(t, t.TempDir(), "bad.yaml", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestThePauseIsTheOnlyConfigMapApplied(t *testing.T) {
	set, got := load(t, write(t, t.TempDir(), "maps.yaml", `
{apiVersion: v1, kind: ConfigMap, metadata: {name: oxide-pause, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap}`))
	if diff := cmp.Diff([]string{"ConfigMap [{name:oxide-pause,namespace:kube-system},null,null]"}, got); diff != "" || len(set.Skipped) != 1 {
		t.Errorf("skipped %v; objects (-want +got):\n%s", set.Skipped, diff)
	}
}
