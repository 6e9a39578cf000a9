package charts

import (
	"fmt"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
)

func TestVolumesAddAClassAndARoleOnlyWhenEnabled(t *testing.T) {
	for values, want := range map[string]string{
		"":                         "",
		"volumes: null":            "",
		"volumes: {enabled: true}": "role; oxide-disk k8s.oxide/disk Delete map[]",
		`volumes: {enabled: true, storageClass: ""}`: "role; ",
		// As helm upgrade --reuse-values gives them from a release that had none.
		"volumes: {enabled: true, storageClass: null, defaultClass: null, reclaimPolicy: null}":    "role; oxide-disk k8s.oxide/disk Delete map[]",
		`volumes: {enabled: true, storageClass: "123", defaultClass: true, reclaimPolicy: Retain}`: "role; 123 k8s.oxide/disk Retain map[storageclass.kubernetes.io/is-default-class:true]",
	} {
		m, got := release{chart: provider, values: values}.render(t), ""
		if len(m.grants(t, "create", "persistentvolumes")) > 0 {
			got = "role; "
		}
		for _, class := range all[storagev1.StorageClass](t, m, "StorageClass") {
			got += fmt.Sprint(class.Namespace, class.Name, " ", class.Provisioner, " ", *class.ReclaimPolicy, " ", class.Annotations)
		}
		if got != want {
			t.Errorf("with %s: got %q, want %q", values, got, want)
		}
	}
}
