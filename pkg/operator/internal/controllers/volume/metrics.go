package volume

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	volumes, unmet   prometheus.Gauge
	created, deleted prometheus.Counter
	attachWait       prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		volumes: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_volumes",
			Help: "PersistentVolumes that are backed by a disk of the rack.",
		}),
		unmet: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_volume_claims_unmet",
			Help: "PersistentVolumeClaims that cannot be met, or that a pod cannot have. Their Events say why.",
		}),
		created: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_volume_disks_created_total",
			Help: "Disks made for PersistentVolumeClaims.",
		}),
		deleted: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_volume_disks_deleted_total",
			Help: "Disks deleted by a PersistentVolume's reclaim policy.",
		}),
		attachWait: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "oxide_volume_attach_wait_seconds",
			Help:    "Time from the creation of a NodeClaim until it has its volumes' disks, which includes the old node's drain.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 10),
		}),
	}
}
