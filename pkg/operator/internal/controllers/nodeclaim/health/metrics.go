package health

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	causeDeadNode   = "dead_node"
	causeDeadLaunch = "dead_launch"
	causeStuck      = "stuck_launch"
)

type metrics struct {
	replaced *prometheus.CounterVec
	halted   prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		replaced: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_health_replaced_total",
			Help: "NodeClaims deleted because their instance was not running, by cause: dead_node, dead_launch or stuck_launch.",
		}, []string{"cause"}),
		halted: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_health_halted_nodepools",
			Help: "NodePools in which dead nodes are not replaced because too many are down at once.",
		}),
	}
	for _, cause := range []string{causeDeadNode, causeDeadLaunch, causeStuck} {
		m.replaced.WithLabelValues(cause)
	}
	return m
}
