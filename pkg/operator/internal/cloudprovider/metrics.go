package cloudprovider

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	causeSledUnreachable = "sled_unreachable"
	causeOtherOwner      = "other_owner"
)

type metrics struct {
	blocked *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		blocked: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_terminations_blocked_total",
			Help: "Attempts to remove an instance that met a silent sled (sled_unreachable) or another owner's mark (other_owner).",
		}, []string{"cause"}),
	}
	m.blocked.WithLabelValues(causeSledUnreachable)
	m.blocked.WithLabelValues(causeOtherOwner)
	return m
}
