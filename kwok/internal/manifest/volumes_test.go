package manifest

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"
)

const clusterWithVolumes = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: k8s.oxide/disk,
  metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: other}, provisioner: example.com/csi}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: made, annotations: {k8s.oxide/disk-id: old}}, spec: {storageClassName: disk, local: {path: /dev/oxide/a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: kept, annotations: {k8s.oxide/disk-id: old}}, spec: {local: {path: /dev/oxide/b}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: adopted, namespace: ns}, spec: {storageClassName: "", volumeName: kept}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, spec: {storageClassName: gone},
  metadata: {name: classless, namespace: ns, annotations: {volume.kubernetes.io/storage-provisioner: k8s.oxide/disk}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: foreign, namespace: ns}, spec: {storageClassName: other}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: restored, namespace: ns},
  spec: {storageClassName: disk, volumeName: made, dataSourceRef: {apiGroup: k8s.oxide, kind: Snapshot, name: old}}}
`

func TestVolumesOfTheRackAreProvisionedAfresh(t *testing.T) {
	builder := fake.NewClientBuilder()
	for document := range strings.SplitSeq(clusterWithVolumes, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatal(err)
		}
		builder.WithObjects(&object)
	}
	export, err := ReadCluster(t.Context(), builder.Build())
	var captured strings.Builder
	if err != nil || export.Write(&captured) != nil || len(export.LocalStorageClasses) > 0 {
		t.Fatalf("got %v, and the local classes %v", err, export.LocalStorageClasses)
	}
	for name, text := range map[string]string{"exported": clusterWithVolumes, "captured": captured.String()} {
		set, _ := load(t, write(t, t.TempDir(), "cluster.yaml", text))
		var got []string
		for _, o := range set.Objects {
			got = append(got, o.GetName()+" "+o.text("provisioner")+o.text("spec", "storageClassName")+o.text("spec", "volumeName")+o.text("spec", "dataSourceRef", "name"))
		}
		want := []string{"disk k8s.oxide/disk", "oxide-sim-disk k8s.oxide/disk", "adopted oxide-sim-disk", "classless oxide-sim-disk", "foreign other", "restored disk"}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if _, hasDefault := set.DiskClasses(); !hasDefault {
			t.Errorf("%s: the class is no longer the default", name)
		}
		if !slices.ContainsFunc(set.Notes, func(note string) bool { return strings.Contains(note, "ns/restored gets blank disks") }) {
			t.Errorf("%s: the notes are %q", name, set.Notes)
		}
	}
}
