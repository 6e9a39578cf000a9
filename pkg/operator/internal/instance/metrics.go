package instance

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
)

const (
	phaseQueue   = "queue"
	phasePrepare = "prepare"
	phaseCreate  = "create"
	phaseStart   = "start"
)

type metrics struct {
	phases           *prometheus.HistogramVec
	inFlight, limit  prometheus.Gauge
	refusals         *prometheus.CounterVec
	queued, unspread prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		phases: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "oxide_launch_phase_duration_seconds",
			Help:    "Time that launches spend in each phase: queue (quota check and waiting for a turn), prepare (group and user data), create and start.",
			Buckets: prometheus.ExponentialBuckets(0.005, 2, 15),
		}, []string{"phase"}),
		inFlight: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_launches_in_flight",
			Help: "Instances being created or started now.",
		}),
		limit: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_launches_limit",
			Help: "How many launches may be in flight now. It is below --max-concurrent-launches while the rack fails or is slow.",
		}),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_launch_refusals_total",
			Help: "Launches that were given up, by cause, whether the rack refused or was not asked.",
		}, []string{"cause"}),
		queued: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_launches_slow_total",
			Help: "Launches whose start was queued, so that Karpenter could go on planning while the rack was slow.",
		}),
		unspread: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_launches_unspread_total",
			Help: "Launches that stayed out of their NodePool's anti-affinity group, because it led to a sled that is down.",
		}),
	}
	for _, cause := range capacity.Causes {
		m.refusals.WithLabelValues(string(cause))
	}
	for _, phase := range []string{phaseQueue, phasePrepare, phaseCreate, phaseStart} {
		m.phases.WithLabelValues(phase)
	}
	return m
}

// time starts a phase, and returns the function that ends it.
func (m *metrics) time(phase string) func() {
	timer := prometheus.NewTimer(m.phases.WithLabelValues(phase))
	return func() { timer.ObserveDuration() }
}
