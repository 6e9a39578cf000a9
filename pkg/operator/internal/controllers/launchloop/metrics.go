package launchloop

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	wasted prometheus.Counter
	halted prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		wasted: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_pod_launches_wasted_total",
			Help: "Times that a node could not take a pod for which it was launched.",
		}),
		halted: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_launches_halted_pods",
			Help: "Pods for which no more nodes are launched, because two did not take them. Their LaunchesHalted Events say why.",
		}),
	}
}
