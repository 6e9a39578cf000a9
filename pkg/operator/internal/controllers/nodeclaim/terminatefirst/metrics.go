package terminatefirst

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func newBlockedGauge(registerer prometheus.Registerer) prometheus.Gauge {
	return promauto.With(registerer).NewGauge(prometheus.GaugeOpts{
		Name: "oxide_rolls_blocked",
		Help: "Drifted nodes whose replacement the rack has no room for. Their RollBlocked Events name the way out.",
	})
}
