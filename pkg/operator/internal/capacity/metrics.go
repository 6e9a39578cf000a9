package capacity

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

type metrics struct {
	limit, used, headroom *prometheus.GaugeVec
}

// newMetrics exports no series until the first reading: a quota of zero would read as a full rack.
func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		limit: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_quota_limit",
			Help: "The silo's quota of cpus, and of memory and storage in bytes.",
		}, []string{"resource"}),
		used: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_quota_used",
			Help: "How much of the quota all of the silo's projects use.",
		}, []string{"resource"}),
		headroom: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oxide_quota_headroom",
			Help: "Quota left for new nodes, after the reserve and launches in flight.",
		}, []string{"resource"}),
	}
}

func (m *metrics) report(utilization oxide.Utilization, free oxide.Resources) {
	set(m.limit, utilization.Capacity)
	set(m.used, utilization.Provisioned)
	set(m.headroom, free)
}

func set(gauge *prometheus.GaugeVec, amounts oxide.Resources) {
	gauge.WithLabelValues("cpus").Set(float64(amounts.CPUs))
	gauge.WithLabelValues("memory").Set(float64(amounts.Memory))
	gauge.WithLabelValues("storage").Set(float64(amounts.Storage))
}
