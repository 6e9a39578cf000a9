// Package clone tells a program that another live cluster has its cluster's ID.
//
// A copy of etcd has the same ID, objects and UIDs as the original, so each takes what the other makes for a leak, and
// both move the same addresses. What either can see by itself proves nothing: an instance with our mark and no
// NodeClaim, or one that runs while its kubelet is silent, also follows a restore or a fault. And the side that is
// about to be harmed may see nothing at all. So such signs are only doubts, and a doubt that lasts is put to the test.
//
// The clusters share only the rack. The one in doubt sends probes: an empty anti-affinity group, which costs no quota,
// replaced by a new one at every step. Whoever finds a probe with its own cluster's ID that it did not send answers
// with probes of its own. Probes that keep coming can only be a live process's, so they raise the alarm, on both sides.
// Both then go on probing, and the alarm ends by itself once one of them stops.
package clone

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
)

const (
	stepInterval = 15 * time.Second
	// idleInterval is how often a process with no doubt looks for probes.
	idleInterval = 2 * time.Minute
	// A doubt is probed once it has lasted for probeAfter, until the other side must have answered, and again every probeEvery.
	probeAfter = time.Minute
	probeEvery = 15 * time.Minute
	// Verdict is how long after a doubt arises a live clone has raised the alarm, at the latest.
	Verdict = probeAfter + idleInterval + 5*stepInterval

	repeatEventAfter = 10 * time.Minute
)

// Config is what a Detector works with.
type Config struct {
	ClusterID string
	// Program tells the provider's probes from the CCM's. Each heeds only its own kind.
	Program   string
	Inventory *inventory.Inventory
	Kube      corev1client.ConfigMapsGetter
	// Doubts names whatever a clone would explain, from caches. A name must stay the same while its cause lasts.
	Doubts func(context.Context) []string
	// Warn raises an Event with Reason.
	Warn       func(message string)
	Clock      clock.Clock
	Registerer prometheus.Registerer
}

// Detector looks for a clone on behalf of one program. Only the leader may run it.
type Detector struct {
	cfg    Config
	probes *prober
	gauge  prometheus.Gauge
	doubts orphan.Timer[string]
	// alarm is nil until the ConfigMap has been read.
	alarm atomic.Pointer[Alarm]
	// failedAt is when a doubt last could not be put to the test.
	failedAt atomic.Pointer[time.Time]
	// unsaved means that alarm is newer than the ConfigMap.
	unsaved  bool
	warnedAt time.Time
}

// NewDetector returns a Detector that has read nothing yet.
func NewDetector(cfg Config) *Detector {
	return &Detector{cfg: cfg, probes: newProber(cfg), gauge: promauto.With(cfg.Registerer).NewGauge(prometheus.GaugeOpts{
		Name: "oxide_clone_detected",
		Help: "1 while another live cluster has this cluster's ID, so that nothing is collected and no address is taken from a running instance.",
	})}
}

// Detected reports whether to hold back for a clone. That includes the moment after a start, until the stored alarm
// has been read. It sends no request, and is false for a nil Detector.
func (d *Detector) Detected() bool {
	return d != nil && (!d.HasSynced() || d.isAlarmed())
}

// Possible is Detected, and also true while a doubt has had no verdict because the probes failed. Collectors go by this.
func (d *Detector) Possible() bool {
	if d == nil {
		return false
	}
	failedAt := d.failedAt.Load()
	return d.Detected() || failedAt != nil && d.cfg.Clock.Since(*failedAt) < Verdict
}

// HasSynced reports whether the stored alarm has been read.
func (d *Detector) HasSynced() bool { return d.alarm.Load() != nil }

func (d *Detector) isAlarmed() bool {
	alarm := d.alarm.Load()
	return alarm != nil && alarm.Active(d.cfg.ClusterID, d.cfg.Clock.Now())
}

// Start runs until ctx ends.
func (d *Detector) Start(ctx context.Context) error {
	for {
		if err := d.Step(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Looking for another cluster with this one's ID")
		}
		wait := stepInterval
		if !d.HasSynced() {
			wait = time.Second
		}
		select {
		case <-ctx.Done():
			return nil
		case <-d.cfg.Clock.After(wait):
		}
	}
}

// Step reads the alarm, looks for probes and sends one, each if it is due.
func (d *Detector) Step(ctx context.Context) error {
	readErr := d.load(ctx)
	inDoubt := d.isInDoubt(ctx)
	answered, probeErr := d.probes.exchange(ctx, inDoubt || d.isAlarmed())
	if inDoubt && probeErr != nil {
		// No answer proves nothing if the question was not asked, so the test starts again.
		d.failedAt.Store(new(d.cfg.Clock.Now()))
		d.doubts.Reset()
	}
	if answered {
		d.alarm.Store(&Alarm{ClusterID: d.cfg.ClusterID, LastSeen: d.cfg.Clock.Now()})
		d.unsaved = true
	}
	var writeErr error
	if d.unsaved {
		writeErr = write(ctx, d.cfg.Kube, *d.alarm.Load())
		d.unsaved = writeErr != nil
	}
	d.report()
	return errors.Join(readErr, probeErr, writeErr)
}

func (d *Detector) load(ctx context.Context) error {
	if d.unsaved {
		return nil
	}
	alarm, err := Read(ctx, d.cfg.Kube)
	if err == nil {
		d.alarm.Store(&alarm)
	}
	return err
}

func (d *Detector) isInDoubt(ctx context.Context) bool {
	now, doubts := d.cfg.Clock.Now(), d.cfg.Doubts(ctx)
	d.doubts.Observe(now, doubts)
	return slices.ContainsFunc(doubts, func(doubt string) bool {
		age := d.doubts.Age(now, doubt) % probeEvery
		return age >= probeAfter && age < Verdict
	})
}

func (d *Detector) report() {
	if !d.isAlarmed() {
		d.gauge.Set(0)
		d.warnedAt = time.Time{}
		return
	}
	d.gauge.Set(1)
	if d.cfg.Clock.Since(d.warnedAt) >= repeatEventAfter {
		d.warnedAt = d.cfg.Clock.Now()
		d.cfg.Warn(d.alarm.Load().Message())
	}
}
