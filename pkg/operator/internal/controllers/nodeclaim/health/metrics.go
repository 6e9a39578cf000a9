package health

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	causeDeadNode   = "dead_node"
	causeDeadLaunch = "dead_launch"
	causeStuck      = "stuck_launch"

	resultStarted = "started"
	resultFailed  = "failed"
)

type metrics struct {
	replaced, starts                                 *prometheus.CounterVec
	breakers, held                                   *prometheus.GaugeVec
	halted, dataDown, driftedHeld, keptDisks, paused prometheus.Gauge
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
			Help: "NodePools in which dead nodes are not replaced because too many are down, at once or within the hour.",
		}),
		starts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_health_starts_total",
			Help: "Tries to start a node's instance again, by result: started or failed.",
		}, []string{"result"}),
		breakers: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_health_breaker_open",
			Help: "1 while a breaker keeps a node that is down from being replaced, by breaker: nodepool, cluster or hour.",
		}, []string{"breaker"}),
		held: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_health_held_nodes",
			Help: "Nodes that are kept from automatic deletion, by the reason for the hold.",
		}, []string{"reason"}),
		dataDown: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_health_data_node_down_seconds",
			Help: "The longest that any node with data has now been down, or 0.",
		}),
		driftedHeld: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_health_drifted_nodes_held",
			Help: "Drifted nodes that are not replaced because a PersistentVolume is tied to them.",
		}),
		keptDisks: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_kept_disks",
			Help: "Disks that have outlived their node, and wait for a person to delete them.",
		}),
		paused: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_deletions_paused",
			Help: "1 while no node is deleted automatically, because of a pause or of another cluster with this one's ID.",
		}),
	}
	for _, cause := range []string{causeDeadNode, causeDeadLaunch, causeStuck} {
		m.replaced.WithLabelValues(cause)
	}
	m.starts.WithLabelValues(resultStarted)
	m.starts.WithLabelValues(resultFailed)
	return m
}
