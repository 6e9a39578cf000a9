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

func newOutcomes(registerer prometheus.Registerer) *prometheus.CounterVec {
	return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "oxide_nominations_total",
		Help: "New nodes that pods of unlike sizes wanted, by outcome: bound if the nominated pods were or had no rival left, or else timeout, priority, spread, daemonset or refused.",
	}, []string{"outcome"})
}
