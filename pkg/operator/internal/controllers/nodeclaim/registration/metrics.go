package registration

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	failures prometheus.Counter
	backOffs prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		failures: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_join_failures_total",
			Help: "Instances that booted, but whose nodes never joined the cluster.",
		}),
		backOffs: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_image_backoffs_total",
			Help: "Times that an image was rested because its nodes did not join.",
		}),
	}
}
