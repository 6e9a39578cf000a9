package health

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

// firstStartSlack tells a restart from the end of the first start, which the rack's clock may put after the join.
const firstStartSlack = 30 * time.Second

// machine is a claim with its instance and its Node. The objects are the cache's own, and must not be changed.
type machine struct {
	claim *karpv1.NodeClaim
	// node is nil before the claim has joined, and if the Node has been removed.
	node *corev1.Node
	// instance has only its ID, and the state Destroyed, if the snapshot lacks it.
	instance oxide.Instance
	joinedAt time.Time
	joined   bool
	outage   outage

	volumes []string
	scratch nodedata.Scratch
	// data is looked up only for a machine that is in trouble or has been.
	data bool
	// keptBy names a person's annotation that keeps a machine that is off.
	keptBy string
	// holdsAddress is looked up only for a machine that is off.
	holdsAddress bool
}

// off means that no guest runs. It leaves out stopping, in which the guest may still be writing.
func (m machine) off() bool { return m.instance.State.IsDown() || m.instance.State == oxide.Starting }

func (m machine) gone() bool { return m.instance.State == oxide.Destroyed }

func (m machine) deleting() bool { return !m.claim.DeletionTimestamp.IsZero() }

func (m machine) nodePool() string { return m.claim.Labels[karpv1.NodePoolLabelKey] }

// nodeless is a machine whose Node was removed behind Karpenter's back. A kubelet registers only when it starts.
func (m machine) nodeless() bool { return m.joined && m.node == nil && !m.deleting() }

// unready is a Node that has been Ready and no longer is. A reboot by Karpenter makes it uninitialised again.
func (m machine) unready() bool {
	if m.node == nil || conditions.IsReady(m.node) {
		return false
	}
	for _, condition := range m.claim.Status.Conditions {
		if condition.Type == karpv1.ConditionTypeRebooting || condition.Type == karpv1.ConditionTypeInitialized && condition.IsTrue() {
			return true
		}
	}
	return m.outage.open()
}

// down is a node that does not serve, for any reason.
func (m machine) down() bool {
	return m.joined && !m.gone() && (m.off() || m.nodeless() || m.unready())
}

// stopNote says whether a stop was ours. It is on the claim while there is no Node.
func (m machine) stopNote() string {
	if m.node == nil {
		return m.claim.Annotations[ownership.StoppedByController]
	}
	return m.node.Annotations[ownership.StoppedByController]
}

// owedStart is an instance that has failed, or that is stopped though no person stopped it.
func (m machine) owedStart() bool { return ownership.ShouldStart(m.stopNote(), m.instance) }

// restartedWithin sees even an outage that began and ended between two passes.
func (m machine) restartedWithin(d time.Duration, now time.Time) bool {
	return m.instance.StateChanged.After(m.joinedAt.Add(firstStartSlack)) && now.Sub(m.instance.StateChanged) < d
}

// annotationOutage holds a claim's outage as JSON.
const annotationOutage = v1alpha1.Group + "/outage"

// outage is what we remember of a node's being down. It is open from Began, and for a node with data, Ended then
// takes its place for a while.
type outage struct {
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Waiting is when our wait began for the instance to run, or for the Node to exist.
	Waiting time.Time `json:"waiting,omitzero"`
	// Tried is the time of the last start or reboot that we sent.
	Tried    time.Time `json:"tried,omitzero"`
	Rebooted bool      `json:"rebooted,omitzero"`
	// Halted means that a breaker or a pause kept the node at the last pass.
	Halted bool `json:"halted,omitzero"`
}

func (o outage) open() bool { return !o.Began.IsZero() }

// outageOf takes a record that it cannot read for none, so that every wait starts again.
func outageOf(claim *karpv1.NodeClaim) (o outage) {
	if value, found := claim.Annotations[annotationOutage]; found && json.Unmarshal([]byte(value), &o) != nil {
		return outage{}
	}
	return o
}

// advance brings the record up to date. A wait that is not on record begins no earlier than notBefore.
func (m machine) advance(returnedFor time.Duration, notBefore, now time.Time) outage {
	o := m.outage
	switch {
	case m.gone(), m.instance.State == oxide.Stopping && o.open():
		return o
	case m.down():
		since := now
		if m.off() {
			since = latest(m.instance.StateChanged, notBefore)
		}
		if !o.open() {
			o = outage{Began: since}
		}
		if !m.off() && !m.nodeless() {
			o.Waiting = time.Time{}
		} else if o.Waiting.IsZero() {
			o.Waiting = since
		}
		return o
	case !m.data:
		return outage{}
	case o.open():
		return outage{Ended: now}
	case m.restartedWithin(returnedFor, now):
		return outage{Ended: latest(o.Ended, m.instance.StateChanged)}
	case now.Sub(o.Ended) < returnedFor:
		return o
	}
	return outage{}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
