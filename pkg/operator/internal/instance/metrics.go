package instance

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	phaseQueue   = "queue"
	phasePrepare = "prepare"
	phaseCreate  = "create"
	phaseStart   = "start"
)

type metrics struct {
	phases   *prometheus.HistogramVec
	inFlight prometheus.Gauge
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
