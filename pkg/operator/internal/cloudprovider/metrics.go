package cloudprovider

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
)

const (
	causeSledUnreachable = "sled_unreachable"
	causeOtherOwner      = "other_owner"
)

type metrics struct {
	refusals, blocked *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_launch_refusals_total",
			Help: "Launches that were given up, by cause, whether the rack refused or was not asked.",
		}, []string{"cause"}),
		blocked: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_terminations_blocked_total",
			Help: "Attempts to remove an instance that met a silent sled (sled_unreachable) or another owner's mark (other_owner).",
		}, []string{"cause"}),
	}
	for _, cause := range capacity.Causes {
		m.refusals.WithLabelValues(string(cause))
	}
	m.blocked.WithLabelValues(causeSledUnreachable)
	m.blocked.WithLabelValues(causeOtherOwner)
	return m
}
