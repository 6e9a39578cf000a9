package manifest

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

const (
	// DiskProvisioner is that of the StorageClasses whose claims get the rack's disks. No other class is applied.
	DiskProvisioner = "k8s.oxide/disk"
	// DiskAnnotation is on a PersistentVolume that is one of the rack's disks, and holds its ID.
	DiskAnnotation = "k8s.oxide/disk-id"

	defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"
	substituteClass        = "oxide-sim-disk"
)

func isDiskClass(o Object) bool {
	return o.GetKind() == "StorageClass" && o.text("provisioner") == DiskProvisioner
}

func isDiskVolume(o Object) bool {
	return o.GetKind() == "PersistentVolume" && o.text("metadata", "annotations", DiskAnnotation) != ""
}

// DiskClasses returns the names of the classes whose claims get the rack's disks, and whether one is the default class.
func (s Set) DiskClasses() (names []string, hasDefault bool) {
	for _, o := range s.Objects {
		if isDiskClass(o) {
			names = append(names, o.GetName())
			hasDefault = hasDefault || o.text("metadata", "annotations", defaultClassAnnotation) == "true"
		}
	}
	return names, hasDefault
}

// provisionAfresh sees to it that each claim which had one of the rack's disks gets a new one, as the simulated rack
// lacks the old. A claim whose class is not there to do that, such as one that adopted its disk, is given a class.
func provisionAfresh(all []Object) (_ []Object, notes []string) {
	classes, _ := Set{Objects: all}.DiskClasses()
	hadDisk := map[string]bool{}
	for _, o := range all {
		if isDiskVolume(o) {
			hadDisk["PersistentVolume "+o.GetName()] = true
			hadDisk["PersistentVolumeClaim "+o.text("spec", "claimRef", "namespace")+"/"+o.text("spec", "claimRef", "name")] = true
		}
	}
	for _, o := range all {
		if o.GetKind() != "PersistentVolumeClaim" || slices.Contains(classes, o.text("spec", "storageClassName")) {
			continue
		}
		if hadDisk[o.String()] || hadDisk["PersistentVolume "+o.text("spec", "volumeName")] ||
			o.text("metadata", "annotations", storagehelpers.AnnStorageProvisioner) == DiskProvisioner {
			_ = unstructured.SetNestedField(o.Object, substituteClass, "spec", "storageClassName") // The API server reports a field of the wrong shape.
			notes = append(notes, fmt.Sprintf("%s had a disk of the rack's, but has no StorageClass of %s here, so it gets a new disk from the class %s.", o, DiskProvisioner, substituteClass))
		}
	}
	if len(notes) == 0 || slices.Contains(classes, substituteClass) {
		return all, notes
	}
	return append(all, Object{Source: "the simulator", Unstructured: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": map[string]any{"name": substituteClass},
		"provisioner": DiskProvisioner, "reclaimPolicy": "Retain",
	}}}), notes
}

// substituteSnapshots lets claims, and templates for them, start blank. A snapshot serves only the cluster that took it.
func substituteSnapshots(o Object) string {
	if !dropSnapshotSources(o.Object) {
		return ""
	}
	return fmt.Sprintf("%s gets blank disks, since the simulated rack lacks its snapshot.", o)
}

func dropSnapshotSources(tree any) (dropped bool) {
	fields, _ := tree.(map[string]any)
	for _, key := range []string{"dataSource", "dataSourceRef"} {
		if source, _ := fields[key].(map[string]any); source["apiGroup"] == "k8s.oxide" && source["kind"] == "Snapshot" {
			delete(fields, key)
			dropped = true
		}
	}
	for _, child := range slices.AppendSeq(slices.Clone(itemsOf(tree)), maps.Values(fields)) {
		dropped = dropSnapshotSources(child) || dropped
	}
	return dropped
}
