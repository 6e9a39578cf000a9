package v1alpha1

import (
	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The conditions that Ready depends on.
const (
	ConditionImageReady              = "ImageReady"
	ConditionSubnetsReady            = "SubnetsReady"
	ConditionDataDisksReady          = "DataDisksReady"
	ConditionSSHKeysReady            = "SSHKeysReady"
	ConditionIPPoolsReady            = "IPPoolsReady"
	ConditionAntiAffinityGroupsReady = "AntiAffinityGroupsReady"
	ConditionBootstrapReady          = "BootstrapReady"
)

// The conditions that only warn.
const (
	// ConditionNodesJoining is false while the newest image is distrusted because its nodes did not join.
	ConditionNodesJoining = "NodesJoining"
	// ConditionKubeletSupported is false when the image's kubelet is outside the API server's supported skew.
	ConditionKubeletSupported = "KubeletSupported"
	// ConditionIPv6Outbound is false when nodes have IPv6 and no external IPv6 address to leave the VPC by.
	ConditionIPv6Outbound = "IPv6Outbound"
)

// OxideNodeClassStatus holds all that a launch needs to know of the rack.
type OxideNodeClassStatus struct {
	// The image that new nodes boot from.
	Image *ResolvedImage `json:"image,omitempty"`
	// The subnets, in the order in which they are used.
	Subnets []ResolvedSubnet `json:"subnets,omitempty"`
	// The sources of the data disks that are not blank.
	DataDisks []ResolvedDataDisk `json:"dataDisks,omitempty"`
	// The SSH keys that were given by name.
	SSHKeys []ResolvedSSHKey `json:"sshKeys,omitempty"`
	// The pools of the ephemeral IPs.
	IPPools []ResolvedIPPool `json:"ipPools,omitempty"`
	// The groups of the policy `Groups`.
	AntiAffinityGroups []ResolvedGroup `json:"antiAffinityGroups,omitempty"`
	// What nodes have shown about the images used most lately.
	// +listType=map
	// +listMapKey=id
	ImageRecords []ImageRecord `json:"imageRecords,omitempty"`
	// One condition for each dependency, and Ready.
	// +listType=map
	// +listMapKey=type
	Conditions []status.Condition `json:"conditions,omitempty"`
}

// ResolvedImage is an image on the rack.
type ResolvedImage struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	Scope   ImageScope `json:"scope,omitempty"`
	OS      string     `json:"os,omitempty"`
	Version string     `json:"version,omitempty"`
	// Whether it stands in for a newer image whose nodes did not join.
	Fallback bool `json:"fallback,omitempty"`
}

// ResolvedSubnet is a subnet on the rack.
type ResolvedSubnet struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// The name of the subnet's VPC.
	VPC string `json:"vpc"`
}

// ResolvedDataDisk is what a data disk is filled from.
type ResolvedDataDisk struct {
	// The disk's name in the spec.
	Name       string `json:"name"`
	ImageID    string `json:"imageID,omitempty"`
	SnapshotID string `json:"snapshotID,omitempty"`
}

// ResolvedSSHKey is one of the Oxide user's keys.
type ResolvedSSHKey struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// ResolvedIPPool is a pool that is linked to the silo.
type ResolvedIPPool struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// The family of the pool's addresses.
	Family corev1.IPFamily `json:"family"`
}

// ResolvedGroup is an anti-affinity group on the rack.
type ResolvedGroup struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Whether the group refuses to share a sled.
	Hard bool `json:"hard,omitempty"`
}

// ImageRecord is what has been learned about an image.
type ImageRecord struct {
	ID string `json:"id"`
	// How much less memory its nodes report than a usual image's. It is taken off every shape.
	ExtraMemoryLoss *resource.Quantity `json:"extraMemoryLoss,omitempty"`
	// How else its nodes differ from what the spec leads one to expect.
	Differences *NodeDifferences `json:"differences,omitempty"`
	// The version of its kubelet.
	KubeletVersion string `json:"kubeletVersion,omitempty"`
	// Whether a node has ever joined from it.
	Joined bool `json:"joined,omitempty"`
	// Its failed joins, since a node joined or the spec changed.
	Failures *JoinFailures `json:"failures,omitempty"`
}

// NodeDifferences is what real nodes have shown about their resources.
type NodeDifferences struct {
	// The generation of the spec that they hold for. An edit may declare them, so they are then learned anew.
	Generation int64 `json:"generation"`
	// Huge pages, and the pods and ephemeral storage that nodes have if those are fewer than predicted.
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// The share of their vCPUs that nodes bring up, if that is not all.
	OnlineCPUPercent int32 `json:"onlineCPUPercent,omitempty"`
	// What nodes keep from pods beyond `spec.kubelet` and its defaults, static pods included.
	Reserved corev1.ResourceList `json:"reserved,omitempty"`
	// The resources of NodeOverlays of which nodes have another amount.
	Overlays []OverlayDifference `json:"overlays,omitempty"`
}

// OverlayDifference holds for as long as a NodeOverlay promises that very amount.
type OverlayDifference struct {
	Resource corev1.ResourceName `json:"resource"`
	// What the NodeOverlay says.
	Promised resource.Quantity `json:"promised"`
	// What nodes have.
	Found resource.Quantity `json:"found"`
}

// JoinFailures is a run of nodes that did not join.
type JoinFailures struct {
	// The generation of the spec that they failed under.
	Generation int64 `json:"generation"`
	// The latest of the NodeClaims, whose Events have their serial consoles.
	NodeClaims []string `json:"nodeClaims"`
	// When the newest of them was created.
	LastLaunch metav1.Time `json:"lastLaunch"`
	// How many back-offs from the image there have been in a row.
	BackOffs int32 `json:"backOffs,omitempty"`
	// Until when no node is launched from the image.
	BackOffUntil *metav1.Time `json:"backOffUntil,omitempty"`
}

// ImageRecord returns the record of an image, or nil if there is none.
func (s *OxideNodeClassStatus) ImageRecord(id string) *ImageRecord {
	for i := range s.ImageRecords {
		if s.ImageRecords[i].ID == id {
			return &s.ImageRecords[i]
		}
	}
	return nil
}

// IsDistrusted reports whether there has been a back-off from the image, and no node has joined from it since.
func (r *ImageRecord) IsDistrusted() bool {
	return r != nil && r.Failures != nil && r.Failures.BackOffs > 0
}

var readiness = []string{
	ConditionImageReady, ConditionSubnetsReady, ConditionDataDisksReady, ConditionSSHKeysReady,
	ConditionIPPoolsReady, ConditionAntiAffinityGroupsReady, ConditionBootstrapReady,
}

// IsResolved reports whether the given conditions, or by default all that Ready depends on, are true
// of the present spec. Until then the status may describe an older one.
func (in *OxideNodeClass) IsResolved(conditionTypes ...string) bool {
	if in.Annotations[AnnotationUndecodable] != "" {
		return false
	}
	if len(conditionTypes) == 0 {
		conditionTypes = readiness
	}
	conditions := in.StatusConditions(status.WithObservedOnly())
	for _, conditionType := range conditionTypes {
		if c := conditions.Get(conditionType); !c.IsTrue() || c.ObservedGeneration != in.Generation {
			return false
		}
	}
	return true
}

// StatusConditions implements status.Object.
func (in *OxideNodeClass) StatusConditions(opts ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions(readiness...).For(in, opts...)
}

// GetConditions implements status.Object.
func (in *OxideNodeClass) GetConditions() []status.Condition { return in.Status.Conditions }

// SetConditions implements status.Object.
func (in *OxideNodeClass) SetConditions(conditions []status.Condition) {
	in.Status.Conditions = conditions
}
