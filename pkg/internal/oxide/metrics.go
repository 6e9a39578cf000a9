package oxide

import (
	"cmp"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	requests      *prometheus.CounterVec
	duration      *prometheus.HistogramVec
	tokenTimeLeft prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "oxide_api_requests_total",
			Help: "Calls to the Oxide API, by operation and result. The result is ok or the error's class, such as gone, quota, no_sled, retry_later or no_access.",
		}, []string{"operation", "result"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "oxide_api_request_duration_seconds",
			Help:    "Time taken by calls to the Oxide API, with retries and rate limiting.",
			Buckets: []float64{0.01, 0.05, 0.25, 1, 5, 15, 60},
		}, []string{"operation"}),
		tokenTimeLeft: factory.NewGauge(prometheus.GaugeOpts{
			Name: "oxide_token_time_left_seconds",
			Help: "Time until the first of the Oxide user's tokens expires. +Inf when none does, NaN until it is known.",
		}),
	}
	m.tokenTimeLeft.Set(math.NaN())
	return m
}

func (m *metrics) observe(operation string, err error, took time.Duration) {
	result := "ok"
	if err != nil {
		result = string(cmp.Or(ClassOf(err), Refused))
	}
	m.requests.WithLabelValues(operation, result).Inc()
	m.duration.WithLabelValues(operation).Observe(took.Seconds())
}
