package nodepool

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func newProblemsGauge(registerer prometheus.Registerer) *prometheus.GaugeVec {
	return promauto.With(registerer).NewGaugeVec(prometheus.GaugeOpts{
		Name: "oxide_nodepool_problems",
		Help: "How many faults keep a NodePool from ever launching a node. Its Events name them. A full rack is not one.",
	}, []string{"nodepool"})
}
