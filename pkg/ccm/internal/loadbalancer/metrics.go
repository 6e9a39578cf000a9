package loadbalancer

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// moveReason is why addresses changed holder.
type moveReason string

const (
	// plannedMove leaves a holder that still serves.
	plannedMove moveReason = "planned"
	// failoverMove leaves one that does not.
	failoverMove moveReason = "failover"
	// repairMove attaches addresses that had lost their holder.
	repairMove moveReason = "repair"
)

type metrics struct {
	moves                               *prometheus.CounterVec
	failover                            prometheus.Histogram
	serving, unserved, blocked, suspect prometheus.Gauge
	collected                           prometheus.Counter
	orphans, collectionHalted           prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	states := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "oxide_load_balancers",
		Help: "LoadBalancer Services, by whether a node is serving their addresses or they are unserved.",
	}, []string{"state"})
	m := &metrics{
		serving:  states.WithLabelValues("serving"),
		unserved: states.WithLabelValues("unserved"),
		moves: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_floating_ip_moves_total",
			Help: "Moves of a Service's addresses, by reason: planned, failover, or repair of addresses that had no holder.",
		}, []string{"reason"}),
		failover: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "oxide_floating_ip_failover_seconds",
			Help:    "Time from the decision to move a Service's addresses until the rack and its status name the new holder.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 60, 300},
		}),
		blocked: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_moves_blocked",
			Help: "Services whose addresses should move, and which the rack refuses to detach.",
		}),
		suspect: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_load_balancer_failover_halted",
			Help: "1 while most kubelets are silent, so that the control plane is suspect and addresses stay where they are.",
		}),
		collected: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_floating_ips_collected_total",
			Help: "Floating IPs given up because their Service was gone.",
		}),
		orphans: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_orphans",
			Help: "Floating IPs of this cluster whose Service is gone.",
		}),
		collectionHalted: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_collection_halted",
			Help: "1 while so many floating IPs have no Service that none is collected.",
		}),
	}
	for _, reason := range []moveReason{plannedMove, failoverMove, repairMove} {
		m.moves.WithLabelValues(string(reason))
	}
	return m
}
