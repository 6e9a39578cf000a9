// Package bootstrap makes the user data with which an instance joins the cluster.
//
// User data is all that the rack tells a guest, and it is written before the instance, and so its ID, exists. Yet
// Karpenter matches a Node to its claim by provider ID, and expects it to carry the unregistered taint and the
// reservations that it planned with (pkg/controllers/nodeclaim/lifecycle/registration.go). Each family says those same
// things in its distribution's own format.
//
// Rendering is pure, with one file for each family. Provider gathers what it needs from the cluster.
package bootstrap

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// MaxUserDataBytes is the rack's limit on user data.
const MaxUserDataBytes = 32 << 10

// Node is what a launch has settled about the node to be.
type Node struct {
	Name string
	// Labels are added to the claim's. Those that a kubelet may not set are left to Karpenter.
	Labels map[string]string
	// Kubelet holds the settings from which the node's allocatable resources were predicted.
	Kubelet v1alpha1.Kubelet
	// DiskSerials has one serial number for each of the NodeClass's data disks, in order.
	DiskSerials []string
	// Volumes means that the disks of PersistentVolumes will be attached before the first boot.
	Volumes bool
}

// join is all that user data is rendered from.
type join struct {
	server
	token    string
	nodeName string
	labels   map[string]string
	taints   []corev1.Taint
	kubelet  v1alpha1.Kubelet
	disks    []disk
	volumes  bool
	sshKeys  []string
	// userData is the user's own, which runs before the join.
	userData []byte
	// base is the Talos machine config or the Custom template.
	base []byte
}

// disk is a data disk that the guest must mount. Custom templates see its fields.
type disk struct {
	Name           string
	Serial         string
	Filesystem     string
	MountPath      string
	KubeletStorage bool
	// prefilled is set on a disk made from an image or a snapshot.
	prefilled bool
}

// kubeletDiskPath is where a disk for the kubelet's storage is mounted, if the user names no place.
const kubeletDiskPath = "/var/lib/karpenter-oxide/storage"

// newJoin fills in all that needs nothing from the cluster.
func newJoin(spec *v1alpha1.OxideNodeClassSpec, claim *karpv1.NodeClaim, node Node) (j join, err error) {
	j = join{
		nodeName: node.Name,
		kubelet:  node.Kubelet,
		volumes:  node.Volumes,
		userData: []byte(spec.UserData),
		base:     []byte(spec.Bootstrap.Template),
	}
	if j.labels, err = kubeletLabels(claim.Labels, node.Labels); err != nil {
		return j, err
	}
	if j.taints, err = allTaints(claim); err != nil {
		return j, err
	}
	if j.sshKeys, err = literalKeys(spec.SSHKeys); err != nil {
		return j, err
	}
	j.disks, err = mountedDisks(spec.DataDisks, node.DiskSerials)
	return j, err
}

// kubeletLabels keeps what a kubelet may set: it refuses to start with any other label in Kubernetes' domains.
// Labels and taints end up in comma-separated flags, which have no quoting, so they must be well-formed.
func kubeletLabels(sets ...map[string]string) (map[string]string, error) {
	labels := map[string]string{}
	for _, set := range sets {
		maps.Copy(labels, set)
	}
	// Karpenter would otherwise put back a startup taint that an agent has already removed.
	labels[karpv1.NodeDoNotSyncTaintsLabelKey] = "true"
	for key, value := range labels {
		if !wellFormed(key, value) {
			return nil, invalid(ReasonInvalidSettings, "%q is not a valid label", key+"="+value)
		}
		domain, _, _ := strings.Cut(key, "/")
		reserved := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
		if reserved && !kubeletapis.IsKubeletLabel(key) {
			delete(labels, key)
		}
	}
	return labels, nil
}

func allTaints(claim *karpv1.NodeClaim) ([]corev1.Taint, error) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	var taints []corev1.Taint
	for _, taint := range slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints, []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}) {
		if !wellFormed(taint.Key, taint.Value) || !slices.Contains(effects, taint.Effect) {
			return nil, invalid(ReasonInvalidSettings, "%q is not a valid taint", taint.ToString())
		}
		// A Node may have a key twice, but only with different effects.
		if !slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	return taints, nil
}

func wellFormed(key, value string) bool {
	return len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0
}

// literalKeys leaves out keys given by name, which the rack installs.
func literalKeys(keys []v1alpha1.SSHKey) ([]string, error) {
	var lines []string
	for i, key := range keys {
		line := strings.TrimSpace(key.PublicKey)
		if line == "" {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil || strings.ContainsAny(line, "\r\n") {
			return nil, invalid(ReasonInvalidSettings, "spec.sshKeys[%d] is not one whole SSH public key", i)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func mountedDisks(dataDisks []v1alpha1.DataDisk, serials []string) ([]disk, error) {
	if len(serials) != len(dataDisks) {
		return nil, invalid(ReasonInvalidSettings, "%d data disks have %d serial numbers", len(dataDisks), len(serials))
	}
	var disks []disk
	for i, d := range dataDisks {
		if d.MountPath != "" || d.KubeletStorage {
			disks = append(disks, disk{
				Name:           d.Name,
				Serial:         serials[i],
				Filesystem:     string(cmp.Or(d.Filesystem, v1alpha1.FilesystemExt4)),
				MountPath:      cmp.Or(d.MountPath, kubeletDiskPath),
				KubeletStorage: d.KubeletStorage,
				prefilled:      d.Image != "" || d.Snapshot != "",
			})
		}
	}
	// A disk mounted at /data would hide one already at /data/logs.
	slices.SortFunc(disks, func(a, b disk) int { return strings.Compare(a.MountPath, b.MountPath) })
	return disks, nil
}

func (j join) labelList() []string { return pairs(j.labels, "=", verbatim) }

func (j join) taintList() []string {
	var taints []string
	for _, taint := range j.taints {
		taints = append(taints, taint.ToString())
	}
	return taints
}
