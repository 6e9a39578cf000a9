package nomination

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// outcome is why a node was opened to every pod.
type outcome string

const (
	bound      outcome = "bound"
	timedOut   outcome = "timeout"
	outranked  outcome = "priority"
	spread     outcome = "spread"
	obstructed outcome = "daemonset"
	refused    outcome = "refused"
)

var allOutcomes = []outcome{bound, timedOut, outranked, spread, obstructed, refused}

// newOutcomes starts each series at zero, so that a rate shows its first increase.
func newOutcomes(registerer prometheus.Registerer) *prometheus.CounterVec {
	outcomes := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "oxide_nominations_total",
		Help: "New nodes that pods of unlike sizes wanted, by outcome: bound if the nominated pods were or had no rival left, or else timeout, priority, spread, daemonset or refused.",
	}, []string{"outcome"})
	for _, result := range allOutcomes {
		outcomes.WithLabelValues(string(result))
	}
	return outcomes
}
