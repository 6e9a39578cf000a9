package garbagecollection

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	kindInstance = "instance"
	kindDisk     = "disk"
	kindGroup    = "group"
)

type metrics struct {
	collected *prometheus.CounterVec
	orphans   *prometheus.GaugeVec
	halted    *prometheus.GaugeVec
	stuck     prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		collected: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_gc_collected_total",
			Help: "Resources deleted because their owner was gone, by kind: instance, disk or group.",
		}, []string{"kind"}),
		orphans: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_gc_orphans",
			Help: "This cluster's resources on the rack whose owner is gone, by kind.",
		}, []string{"kind"}),
		halted: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_gc_halted",
			Help: "1 while collection is halted, by reason: too_many_orphans or cluster_id_mismatch.",
		}, []string{"reason"}),
		stuck: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_stuck_resources",
			Help: "This cluster's instances and disks that have been creating, starting or stopping for over 10 minutes.",
		}),
	}
	for _, kind := range []string{kindInstance, kindDisk, kindGroup} {
		m.collected.WithLabelValues(kind)
		m.orphans.WithLabelValues(kind)
	}
	m.record(findings{})
	return m
}

func (m *metrics) record(f findings) {
	var instances, disks int
	for _, o := range f.orphans {
		disks += o.disks
		if o.instance.ID != "" {
			instances++
		}
	}
	m.orphans.WithLabelValues(kindInstance).Set(float64(instances))
	m.orphans.WithLabelValues(kindDisk).Set(float64(disks))
	m.stuck.Set(float64(len(f.stuck)))
	m.halted.WithLabelValues("too_many_orphans").Set(flagValue(f.tooManyOrphans()))
	m.halted.WithLabelValues("cluster_id_mismatch").Set(flagValue(len(f.otherClusterIDs) > 0))
}

func flagValue(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
