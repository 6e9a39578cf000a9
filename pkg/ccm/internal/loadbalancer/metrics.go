package loadbalancer

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

type metrics struct {
	proxiesReady, proxiesNotReady       prometheus.Gauge
	moves                               *prometheus.CounterVec
	failover                            prometheus.Histogram
	serving, unserved, blocked, suspect prometheus.Gauge
	floating, routed                    prometheus.Gauge
	collected                           prometheus.Counter
	orphans, collectionHalted           prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	states := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "oxide_load_balancers",
		Help: "LoadBalancer Services, by whether a node is serving their addresses or they are unserved.",
	}, []string{"state"})
	kinds := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "oxide_load_balancer_addresses",
		Help: "Addresses of LoadBalancer Services, by type: FloatingIP or Routed. Each attached floating IP takes one of the rack's NAT entries.",
	}, []string{"type"})
	proxies := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "oxide_proxied_services",
		Help: "Services that ask for a proxy, by whether it does all that they ask: ready or not_ready.",
	}, []string{"state"})
	m := &metrics{
		proxiesReady:    proxies.WithLabelValues("ready"),
		proxiesNotReady: proxies.WithLabelValues("not_ready"),
		floating:        kinds.WithLabelValues(servicespec.FloatingIPType.String()),
		routed:          kinds.WithLabelValues(servicespec.RoutedType.String()),
		serving:         states.WithLabelValues("serving"),
		unserved:        states.WithLabelValues("unserved"),
		moves: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_floating_ip_moves_total",
			Help: "Moves of a Service's addresses, by reason: planned, failover, or repair of addresses that had no holder.",
		}, []string{"reason"}),
		failover: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "oxide_floating_ip_failover_seconds",
			Help:    "Time from the decision to move a Service's addresses until the rack and its status name the new holder.",
			Buckets: []float64{0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 60, 300},
		}),
		blocked: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_moves_blocked",
			Help: "Services whose addresses should move, and which the rack refuses to detach.",
		}),
		suspect: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_load_balancer_failover_halted",
			Help: "1 while most kubelets are silent, so that the control plane is suspect and addresses stay where they are.",
		}),
		collected: factory.NewCounter(prometheus.CounterOpts{
			Name: "oxide_floating_ips_collected_total",
			Help: "Floating IPs given up because their Service was gone.",
		}),
		orphans: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_orphans",
			Help: "Floating IPs of this cluster whose Service is gone.",
		}),
		collectionHalted: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_floating_ip_collection_halted",
			Help: "1 while so many floating IPs have no Service that none is collected.",
		}),
	}
	for _, kind := range []plan.MoveKind{plan.PlannedMove, plan.Failover, plan.Repair} {
		m.moves.WithLabelValues(string(kind))
	}
	return m
}

// measure sets the gauges from the active Frontends.
func (m *metrics) measure(frontends []*plan.Frontend, suspect bool) {
	var services, serving, blocked, all, routed, proxied, proxyProblems float64
	for _, f := range frontends {
		for _, member := range f.ActiveMembers() {
			if blocked += oneIf(f.State.Move.Phase == plan.Blocked); f.Index == 0 {
				services++
				proxied, proxyProblems = proxied+oneIf(member.ProxyCondition != nil), proxyProblems+oneIf(member.ProxyProblem() != nil)
				serving += oneIf(meta.IsStatusConditionTrue(member.Service.Status.Conditions, servicespec.ReadyCondition))
			}
		}
		for _, address := range f.Assignment.All() {
			all++
			routed += oneIf(address.Routed)
		}
	}
	m.floating.Set(all - routed)
	m.routed.Set(routed)
	m.proxiesReady.Set(proxied - proxyProblems)
	m.proxiesNotReady.Set(proxyProblems)
	m.serving.Set(serving)
	m.unserved.Set(services - serving)
	m.blocked.Set(blocked)
	m.suspect.Set(oneIf(suspect))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
