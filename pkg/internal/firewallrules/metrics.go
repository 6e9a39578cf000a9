package firewallrules

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	written, failed prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	writes := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "oxide_firewall_writes_total",
		Help: "Replacements of a VPC's firewall rules, by result.",
	}, []string{"result"})
	return metrics{written: writes.WithLabelValues("success"), failed: writes.WithLabelValues("error")}
}
