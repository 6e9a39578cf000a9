package garbagecollection

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

const repeatEventsAfter = 10 * time.Minute

// reporter tells the user what was found and done, in Events and metrics.
type reporter struct {
	recorder events.Recorder
	metrics  *metrics
}

// publish puts an Event on the kube-system namespace, which stands for the cluster: an orphan has no object of its own.
func (r reporter) publish(eventType, reason, message string) {
	r.recorder.Publish(events.Event{
		InvolvedObject: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}},
		Type:           eventType,
		Reason:         reason,
		Message:        message,
		DedupeValues:   []string{message},
		DedupeTimeout:  repeatEventsAfter,
	})
}

func (r reporter) findings(f findings, clusterID string) {
	r.metrics.record(f)
	if len(f.otherClusterIDs) > 0 {
		r.publish(corev1.EventTypeWarning, "ClusterIDMismatch", fmt.Sprintf(
			"This cluster's ID is %s, but the instances of its nodes are marked otherwise. Nothing is collected. Set %s=%s on the provider and the CCM.",
			clusterID, ownership.ClusterIDVariable, strings.Join(f.otherClusterIDs, " or ")))
	}
	if f.tooManyOrphans() {
		r.publish(corev1.EventTypeWarning, "CollectionHalted", fmt.Sprintf(
			"%d of this cluster's %d instances run without a NodeClaim, as after an etcd restore or in a clone of a cluster. Nothing is collected. "+
				"Give a clone its own %s. Otherwise stop the instances that are not needed, and they will be collected.",
			f.runningOrphans, f.instances, ownership.ClusterIDVariable))
	}
	for _, s := range f.stuck {
		r.publish(corev1.EventTypeWarning, "ResourceStuck", fmt.Sprintf(
			"The %s %s has been %s for over %s, and cannot be deleted until that ends. Tell the rack's operator.", s.kind, s.name, s.state, stuckAfter))
	}
}

func (r reporter) serving(o leak) {
	r.publish(corev1.EventTypeWarning, "OrphanBacksNode", fmt.Sprintf(
		"Instance %s has no NodeClaim but backs a Ready Node, so it is kept. To remove it, drain the Node and stop the instance.", o.instance.Name))
}

func (r reporter) draining(o leak) {
	r.publish(corev1.EventTypeNormal, "OrphanDraining", fmt.Sprintf(
		"Node %s joined after its launch was given up. It is being drained, and its instance will then be deleted.", o.node.Name))
}

func (r reporter) paused(o leak, p pause.Pause) {
	r.publish(corev1.EventTypeNormal, "OrphanFound", fmt.Sprintf("Not collected, because deletions are %s: %s.", p, o))
}

func (r reporter) mayBeCloned() {
	r.publish(corev1.EventTypeWarning, "OrphanFound", "Nothing is collected while another live cluster may have this cluster's ID. "+
		"If this lasts and there is no CloneDetected Event, the provider's log says why it cannot find out.")
}

func (r reporter) left(what string) {
	r.publish(corev1.EventTypeWarning, "OrphanFound", "Not collected, because of --gc-report-only: "+what+".")
}

func (r reporter) collected(o leak) {
	if o.instance.ID != "" {
		r.metrics.collected.WithLabelValues(kindInstance).Inc()
	}
	r.metrics.collected.WithLabelValues(kindDisk).Add(float64(o.disks))
	r.publish(corev1.EventTypeNormal, "OrphanCollected", "Collected "+o.String()+", which no longer exists.")
}
