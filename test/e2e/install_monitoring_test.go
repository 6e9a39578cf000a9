//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"
)

// exported holds the names of the labels of each series name.
type exported map[string]sets.Set[string]

const scraper = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:monitoring"}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: default}]
`

// checkMonitoring holds the alerts, the dashboard and the reference page to what the running leaders export.
func (r *reader) checkMonitoring() {
	r.apply(scraper)
	kubeconfig, err := r.KubeconfigFor(r.ctx, metav1.NamespaceDefault, "prometheus")
	r.must(err)
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	r.must(err)
	provider, ccm := r.alive(providerProgram)[0], r.alive(ccmProgram)[0]
	ccmPort := ccm.pod.Spec.Containers[0].LivenessProbe.HTTPGet.Port
	if _, err := ccm.get(corev1.URISchemeHTTPS, ccmPort, "/metrics", ""); err == nil {
		r.t.Error("the CCM serves its metrics to the host's network without a token")
	}
	providerAlerts, ccmAlerts := r.alertQueries(providerProgram), r.alertQueries(ccmProgram)
	dashboard := r.dashboardQueries()
	r.eventually("every query names what is exported", func() error {
		providers, providerErr := scrape(provider.get(corev1.URISchemeHTTP, intstr.FromInt32(provider.pod.Spec.Containers[0].Ports[0].ContainerPort), "/metrics", ""))
		ccms, ccmErr := scrape(ccm.get(corev1.URISchemeHTTPS, ccmPort, "/metrics", config.BearerToken))
		if err := errors.Join(providerErr, ccmErr); err != nil {
			return err
		}
		both := maps.Clone(providers)
		maps.Copy(both, ccms)
		return errors.Join(providers.check(providerAlerts), ccms.check(ccmAlerts), both.check(dashboard), both.checkReference(r.read("docs/reference/metrics.md")))
	})
}

func (r *reader) read(path string) []byte {
	text, err := os.ReadFile(filepath.Join(repositoryRoot, path))
	r.must(err)
	return text
}

type query struct{ Expr string }

func (r *reader) alertQueries(chart string) (queries []query) {
	var file struct{ Groups []struct{ Rules []query } }
	r.must(yaml.Unmarshal(r.read("charts/"+chart+"/files/alerts.yaml"), &file))
	for _, group := range file.Groups {
		queries = append(queries, group.Rules...)
	}
	return queries
}

func (r *reader) dashboardQueries() (queries []query) {
	var file struct{ Panels []struct{ Targets []query } }
	r.must(yaml.Unmarshal(r.read("charts/"+providerProgram+"/files/dashboard.json"), &file))
	for _, panel := range file.Panels {
		queries = append(queries, panel.Targets...)
	}
	return queries
}

func scrape(text string, err error) (exported, error) {
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	found := exported{}
	for name, family := range families {
		// Prometheus adds the job.
		labels := sets.New("job")
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				labels.Insert(label.GetName())
			}
		}
		if family.GetType() != dto.MetricType_HISTOGRAM {
			found[name] = labels
			continue
		}
		found[name+"_sum"], found[name+"_count"], found[name+"_bucket"] = labels, labels, labels.Clone().Insert("le")
	}
	return found, err
}

var (
	quotedOrRange = regexp.MustCompile(`"[^"]*"|\[[^\]]*\]`)
	labelList     = regexp.MustCompile(`\{[^}]*\}|\b(by|on) \([^)]*\)`)
	notAMetric    = regexp.MustCompile(`\w+ *\(|\b(and|or|unless)\b`)
	identifier    = regexp.MustCompile(`\b[a-z_]\w*`)
)

// check requires that each query names only metrics that are exported, and only labels that one of those has.
func (e exported) check(queries []query) error {
	errs := []error{want("there are queries", len(queries) > 0, true)}
	for _, q := range queries {
		bare := quotedOrRange.ReplaceAllString(q.Expr, "")
		names := identifier.FindAllString(notAMetric.ReplaceAllString(labelList.ReplaceAllString(bare, ""), ""), -1)
		errs = append(errs, want(q.Expr+" names a metric", len(names) > 0, true))
		labels := sets.New("by", "on")
		for _, name := range names {
			errs = append(errs, want(name+" is exported", e[name] != nil, true))
			labels = labels.Union(e[name])
		}
		for _, label := range identifier.FindAllString(strings.Join(labelList.FindAllString(bare, -1), " "), -1) {
			errs = append(errs, want(fmt.Sprintf("%q has the label %s", names, label), labels.Has(label), true))
		}
	}
	return errors.Join(errs...)
}

var (
	referenceRow    = regexp.MustCompile("(?m)^\\| `(oxide_\\w+)`")
	histogramSuffix = regexp.MustCompile(`_(sum|count|bucket)$`)
)

func (e exported) checkReference(page []byte) error {
	listed, ours := sets.New[string](), sets.New[string]()
	for _, row := range referenceRow.FindAllSubmatch(page, -1) {
		listed.Insert(string(row[1]))
	}
	for name := range e {
		if strings.HasPrefix(name, "oxide_") {
			ours.Insert(histogramSuffix.ReplaceAllString(name, ""))
		}
	}
	return want("only exported, or only in the reference", strings.Join(sets.List(ours.SymmetricDifference(listed)), ", "), "")
}
