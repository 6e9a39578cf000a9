// Package hold says why the provider keeps a node from being deleted automatically, and until when.
// The provider writes it on the NodeClaim, and the plugin shows it.
package hold

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Annotation holds a Hold as JSON.
const Annotation = v1alpha1.Group + "/hold"

// Reason is the kind of a hold.
type Reason string

// The reasons for a hold.
const (
	// DataNodeDown is a node that holds data and is down. It is replaced at Until, and its data disks are kept.
	DataNodeDown Reason = "DataNodeDown"
	// DataNodeReturned is a node that holds data and came back a short while ago.
	DataNodeReturned Reason = "DataNodeReturned"
	// LocalVolume is a node that a bound PersistentVolume is tied to.
	LocalVolume Reason = "LocalVolume"
	// Halted is a node that is down while a breaker is open.
	Halted Reason = "Halted"
	// Paused is any node during a pause, or while another cluster has this one's ID.
	Paused Reason = "Paused"
	// Annotated is a node that is down, and that a person's annotation keeps.
	Annotated Reason = "Annotated"
	// Returning is a node that is still down when another hold ends, and is given time to come back.
	Returning Reason = "Returning"
)

// Reasons lists every Reason.
var Reasons = []Reason{DataNodeDown, DataNodeReturned, LocalVolume, Halted, Paused, Annotated, Returning}

// Hold is why a node is kept. The zero value is no hold.
type Hold struct {
	Reason Reason `json:"reason"`
	// Message says why and what to do, in whole sentences.
	Message string `json:"message"`
	// Until is zero for a hold that does not end by itself.
	Until time.Time `json:"until,omitzero"`
}

// Of returns a NodeClaim's hold, if it has one.
func Of(claim metav1.Object) (h Hold, held bool) {
	value, found := claim.GetAnnotations()[Annotation]
	if !found || json.Unmarshal([]byte(value), &h) != nil {
		return Hold{}, false
	}
	return h, h.Reason != ""
}
