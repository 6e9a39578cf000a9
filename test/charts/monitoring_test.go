package charts

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// custom is an object of one of the Prometheus Operator's kinds.
type custom struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
}

func TestMonitoringIsOptional(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		for _, object := range (release{chart: chart}).render(t) {
			if strings.HasPrefix(object.GetAPIVersion(), "monitoring.") {
				t.Errorf("by default the chart needs the kind %s", object.GetKind())
			}
		}
	})
}

func TestTheMonitorScrapesThePodsUnderTheJobThatTheAlertsName(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		m := release{chart: chart, name: "other", values: "{serviceMonitor: {enabled: true, labels: {team: a}}, alerts: {enabled: true, labels: {team: b}}}"}.render(t)
		service, monitor, rules := one[corev1.Service](t, m, "Service"), one[custom](t, m, "ServiceMonitor"), one[custom](t, m, "PrometheusRule")
		if !cmp.Equal(service.Spec.Selector, m.deployment(t).Spec.Selector.MatchLabels) || monitor.Labels["team"] != "a" || rules.Labels["team"] != "b" {
			t.Errorf("selector %v, labels %v and %v", service.Spec.Selector, monitor.Labels, rules.Labels)
		}
		port := fmt.Sprint(service.Spec.Ports[0].Port)
		if args := m.container(t).Args; !slices.Contains(args, "--metrics-port="+port) && !slices.Contains(args, "--secure-port="+port) {
			t.Errorf("nothing in %v serves port %s", args, port)
		}
		job := filepath.Base(chart)
		if !strings.Contains(string(monitor.Spec), `"replacement":"`+job+`"`) || !strings.Contains(string(rules.Spec), `job=\"`+job+`\"`) {
			t.Errorf("want the job %s in %s and %s", job, monitor.Spec, rules.Spec)
		}
	})
}

func TestTheDashboardArrivesAsJSON(t *testing.T) {
	dashboard := one[corev1.ConfigMap](t, release{chart: provider, values: "dashboard: {enabled: true}"}.render(t), "ConfigMap")
	if !json.Valid([]byte(dashboard.Data["oxide.json"])) || dashboard.Labels["grafana_dashboard"] != "1" {
		t.Errorf("got %v", dashboard)
	}
}
