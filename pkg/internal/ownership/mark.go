// Package ownership says what on a rack is ours.
//
// A project may be shared with people and with other clusters, and the rack has no tags. So the proof is a mark in the
// description, which names the cluster and the UID of the owning object. A name alone proves nothing: only what is
// marked may be adopted or deleted. Names are derived from the mark, so that a repeated create collides with the first.
//
// Marks and names are stored on users' racks, so every later release must go on reading them.
package ownership

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Kind is the kind of Kubernetes object that owns something on the rack.
type Kind string

const (
	// NodeClaim owns an instance and its disks.
	NodeClaim Kind = "NodeClaim"
	// NodePool owns managed anti-affinity groups.
	NodePool Kind = "NodePool"
	// Service owns floating IPs and firewall rules.
	Service Kind = "Service"
	// PersistentVolumeClaim owns a volume's disk, which no collector touches: it is deleted only by a reclaim policy.
	PersistentVolumeClaim Kind = "PersistentVolumeClaim"
	// Snapshot is no object. It marks a snapshot of a volume with the name and the UID of the volume's claim.
	Snapshot Kind = "Snapshot"
	// Probe is no object. It marks the short-lived groups with which package clone looks for another cluster.
	Probe Kind = "Probe"
)

// markPrefix versions the mark. Instances and disks keep their description for life,
// so every later release must go on reading this form.
const markPrefix = "k8s.oxide/v1"

// Mark names the owner of a rack resource.
type Mark struct {
	Cluster string
	Kind    Kind
	// Name is the owner's name, or namespace/name. It is for people and for look-ups; UID is the identity.
	Name string
	UID  types.UID
	// Keep means that the resource outlives its owner and is never collected.
	Keep bool
}

// String returns the description that carries the mark. It fits the API's 512 characters for any owner.
func (m Mark) String() string {
	description := markPrefix + " cluster=" + m.Cluster + " kind=" + string(m.Kind) + " name=" + m.Name + " uid=" + string(m.UID)
	if m.Keep {
		description += " keep=true"
	}
	return description
}

// ParseMark reads a description. Anything but a whole mark of a known version is nobody's that we know of.
// Unknown fields are skipped, so that a later release may add some.
func ParseMark(description string) (Mark, bool) {
	fields, found := strings.CutPrefix(description, markPrefix+" ")
	if !found {
		return Mark{}, false
	}
	var mark Mark
	for field := range strings.FieldsSeq(fields) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "cluster":
			mark.Cluster = value
		case "kind":
			mark.Kind = Kind(value)
		case "name":
			mark.Name = value
		case "uid":
			mark.UID = types.UID(value)
		case "keep":
			mark.Keep = value == "true"
		}
	}
	if mark.Cluster == "" || mark.Kind == "" || mark.UID == "" {
		return Mark{}, false
	}
	return mark, true
}

// Ours returns the mark in a description if it is this cluster's and names an owner of that kind.
func Ours(description, cluster string, kind Kind) (Mark, bool) {
	mark, ok := ParseMark(description)
	if !ok || mark.Cluster != cluster || mark.Kind != kind {
		return Mark{}, false
	}
	return mark, true
}

// Owns reports whether a description names the same owner as m.
func (m Mark) Owns(description string) bool {
	mark, ok := Ours(description, m.Cluster, m.Kind)
	return ok && mark.UID == m.UID
}
