package drift

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// HashVersion must be raised whenever SpecHash changes for a spec that already exists.
// Claims with another version are then given the new hash instead of being replaced.
const HashVersion = "v1"

// SpecHash covers the fields whose change replaces nodes. An empty field adds nothing, and neither does one
// that holds its default, so a release can add either kind without drifting a node.
func SpecHash(nodeClass *v1alpha1.OxideNodeClass) string {
	spec := nodeClass.Spec.DeepCopy()
	dropNonDrifting(spec)
	dropDefaults(spec)
	slices.Sort(spec.Network.IPFamilies)
	slices.SortFunc(spec.DataDisks, func(a, b v1alpha1.DataDisk) int { return cmp.Compare(a.Name, b.Name) })
	for i, key := range spec.SSHKeys {
		spec.SSHKeys[i].PublicKey = strings.TrimSpace(key.PublicKey)
	}
	slices.SortFunc(spec.SSHKeys, func(a, b v1alpha1.SSHKey) int { return cmp.Compare(a.PublicKey, b.PublicKey) })
	slices.SortFunc(spec.Network.EphemeralIPs, func(a, b v1alpha1.EphemeralIP) int { return cmp.Compare(a.Family, b.Family) })
	return hash(spec)
}

func dropNonDrifting(spec *v1alpha1.OxideNodeClassSpec) {
	// These are compared by what they resolve to.
	spec.ImageSelectorTerms, spec.SubnetSelectorTerms, spec.SledSpread.Groups = nil, nil, nil
	spec.SSHKeys = slices.DeleteFunc(spec.SSHKeys, func(key v1alpha1.SSHKey) bool { return key.PublicKey == "" })
	for i := range spec.Network.EphemeralIPs {
		spec.Network.EphemeralIPs[i].Pool = ""
	}
	for i := range spec.DataDisks {
		spec.DataDisks[i].Image, spec.DataDisks[i].Snapshot = "", ""
		// This changes only how the provider treats the node.
		spec.DataDisks[i].Scratch = false
	}
	// Rotating a token, or opening the way for a blocked roll, must not start a roll.
	spec.Bootstrap.TokenSecretRef, spec.ReservedCapacity = nil, false
}

func dropDefaults(spec *v1alpha1.OxideNodeClassSpec) {
	unset(&spec.AutoRestartPolicy, v1alpha1.AutoRestartBestEffort)
	unset(&spec.SledSpread.Policy, v1alpha1.SledSpreadPreferred)
	for i := range spec.DataDisks {
		unset(&spec.DataDisks[i].Type, v1alpha1.DiskDistributed)
		unset(&spec.DataDisks[i].Filesystem, v1alpha1.FilesystemExt4)
	}
	for i := range spec.Network.EphemeralIPs {
		unset(&spec.Network.EphemeralIPs[i].Family, corev1.IPv4Protocol)
	}
	if !spec.Network.Has(corev1.IPv6Protocol) {
		spec.Network.IPFamilies = nil
	}
}

func unset[T ~string](field *T, defaultValue T) {
	if *field == defaultValue {
		*field = ""
	}
}

// resolvedHash covers the rack objects, other than the image and the subnet, that a node is made with.
func resolvedHash(status *v1alpha1.OxideNodeClassStatus) string {
	var ids []string
	for _, disk := range status.DataDisks {
		ids = append(ids, disk.Name+"="+disk.ImageID+disk.SnapshotID)
	}
	for _, key := range status.SSHKeys {
		ids = append(ids, key.ID)
	}
	for _, pool := range status.IPPools {
		ids = append(ids, pool.ID)
	}
	for _, group := range status.AntiAffinityGroups {
		ids = append(ids, group.ID)
	}
	slices.Sort(ids)
	return hash(ids)
}

// hash goes through untyped JSON, whose keys are sorted, so that the order of a struct's fields does not count.
// The API's types always encode.
func hash(value any) string {
	var untyped any
	data, _ := json.Marshal(value)
	_ = json.Unmarshal(data, &untyped)
	data, _ = json.Marshal(withoutEmpty(untyped))
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// withoutEmpty drops the members of an object, and of its nested objects, that hold nothing.
func withoutEmpty(value any) any {
	object, ok := value.(map[string]any)
	if !ok {
		return value
	}
	for key, member := range object {
		if withoutEmpty(member) == nil {
			delete(object, key)
		}
	}
	if len(object) == 0 {
		return nil
	}
	return object
}
