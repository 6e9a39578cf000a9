// Package volume gives PersistentVolumeClaims the rack's disks, and brings those to the nodes of their pods.
//
// Package volumeset has the design and the decisions. Here three controllers carry them out, apart, so that a slow disk
// delays no move:
//
//   - The Provisioner makes a claim's disk and its PersistentVolume, and reports the claims that cannot be met.
//   - The Attacher has the old node removed, and attaches a set's disks to the new one before its first start.
//   - The Reclaimer checks each volume's disk, and is the only code that ever deletes one.
//
// Nothing detaches a disk but the deletion of its instance, which the rack allows only once that is stopped.
// So two guests never write to one disk, whatever the cluster believes.
package volume

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

const (
	interval = 2 * time.Second
	// retryAfter spares the rack, when what it has refused may stay so for days.
	retryAfter = 15 * time.Second
	// snapshotAge can be long: the snapshot knows of this process's writes, and each action follows a fresh read.
	snapshotAge = time.Minute
)

// Config is what the controllers need.
type Config struct {
	Kube client.Client
	// Live reads from the API server itself.
	Live      client.Reader
	Inventory *inventory.Inventory
	Quota     *capacity.QuotaTracker
	// Approve is asked before a node is removed for its disks.
	Approve corepatch.Approver
	// Pause reads the pause afresh, and Cloned reports whether another live cluster may have our ID.
	Pause      func(context.Context) (pause.Pause, bool)
	Cloned     func() bool
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	ClusterID  string
}

// Controllers must each be registered.
type Controllers struct {
	Provisioner *Provisioner
	Attacher    *Attacher
	Reclaimer   *Reclaimer
}

// NewControllers returns the controllers.
func NewControllers(cfg Config) Controllers {
	m := newMetrics(cfg.Registerer)
	return Controllers{
		Provisioner: &Provisioner{Config: &cfg, metrics: m, resting: cache.NewExpiringWithClock(cfg.Clock), answered: cache.NewExpiringWithClock(cfg.Clock)},
		Attacher:    &Attacher{Config: &cfg, metrics: m},
		Reclaimer:   &Reclaimer{Config: &cfg, metrics: m, resting: cache.NewExpiringWithClock(cfg.Clock)},
	}
}

func (c *Config) publish(object client.Object, eventType, reason, message string) {
	c.Recorder.Publish(events.Event{InvolvedObject: object, Type: eventType, Reason: reason, Message: message, DedupeValues: []string{string(object.GetUID()), message}})
}

func (c *Config) warn(object client.Object, problem volumeset.Problem) {
	if problem.Exists() {
		c.publish(object, corev1.EventTypeWarning, string(problem.Reason), "The volume cannot be served: "+problem.Error())
	}
}

// patch writes a change of a cached object, unless that has changed since, and returns the result.
func patch[T client.Object](ctx context.Context, kube client.Writer, stored T, change func(T)) (T, error) {
	changed := stored.DeepCopyObject().(T)
	if change(changed); equality.Semantic.DeepEqual(stored, changed) {
		return stored, nil
	}
	if err := kube.Patch(ctx, changed, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})); err != nil {
		return stored, fmt.Errorf("updating %s: %w", stored.GetName(), err)
	}
	return changed, nil
}
