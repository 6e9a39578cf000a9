// Package proxies reads the state of Services' proxies: their Deployments, and what each HAProxy says of its backends.
package proxies

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Stats fetches HAProxy's statistics from a pod, as CSV.
type Stats func(context.Context, *corev1.Pod) ([]byte, error)

// Proxy is that of one Service. Services that share an address have the same Deployment.
type Proxy struct {
	Service string `json:"service"`
	// Deployment is empty if there is none.
	Deployment string `json:"deployment"`
	Ready      int32  `json:"ready"`
	Replicas   int32  `json:"replicas"`
	Ports      []Port `json:"ports"`
	// Reason and Problem are those of the Service's condition, while that is false.
	Reason  string `json:"reason,omitempty"`
	Problem string `json:"problem,omitempty"`
	// StatsError is why Ports is empty though a pod is ready.
	StatsError string `json:"statsError,omitempty"`
}

// Port is one that the proxy listens on.
type Port struct {
	Port     string    `json:"port"`
	Backends []Backend `json:"backends"`
}

// Backend is one of the Service's pods. It is up only if all the proxy's pods find it so.
type Backend struct {
	Address string `json:"address"`
	Up      bool   `json:"up"`
	// Check is HAProxy's account of the last one, for a backend that is down.
	Check string `json:"check,omitempty"`
}

// Down returns the backends that fail their check.
func (p Port) Down() []Backend {
	return slices.DeleteFunc(slices.Clone(p.Backends), func(b Backend) bool { return b.Up })
}

// IsDown reports whether the port has backends, and all fail their check.
func (p Port) IsDown() bool { return len(p.Backends) > 0 && len(p.Down()) == len(p.Backends) }

// BackendsFix is what to do about backends that are down or missing.
const BackendsFix = "See that the pods are Ready and answer the health check, and that no NetworkPolicy keeps the proxy from them or from DNS."

// Read returns the proxies of those Services that ask for one or have one. Namespace is empty for all.
func Read(ctx context.Context, kube client.Reader, stats Stats, namespace string, services []corev1.Service) ([]Proxy, error) {
	proxies := []Proxy{}
	services = slices.DeleteFunc(slices.Clone(services), func(s corev1.Service) bool {
		return !servicespec.IsOurs(&s) || (len(servicespec.ProxyAnnotations(&s)) == 0 && conditionOf(&s) == nil)
	})
	if len(services) == 0 {
		return proxies, nil
	}
	var deployments appsv1.DeploymentList
	var pods corev1.PodList
	in, ours := client.InNamespace(namespace), client.HasLabels{servicespec.ProxyLabel}
	if err := errors.Join(kube.List(ctx, &deployments, in, ours), kube.List(ctx, &pods, in, ours)); err != nil {
		return nil, fmt.Errorf("listing proxies: %w", err)
	}
	answers := ask(ctx, stats, pods.Items)
	for _, service := range services {
		p := Proxy{Service: service.Namespace + "/" + service.Name, Ports: []Port{}}
		if condition := conditionOf(&service); condition != nil && condition.Status != metav1.ConditionTrue {
			p.Reason, p.Problem = condition.Reason, condition.Message
		}
		for _, d := range deployments.Items {
			if slices.ContainsFunc(d.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == service.UID }) {
				p.Deployment, p.Ready, p.Replicas = d.Name, d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1)
			}
		}
		for _, a := range answers {
			if a.pod != nil && a.pod.Namespace == service.Namespace && a.pod.Labels[servicespec.ProxyLabel] == p.Deployment {
				p.add(service.Name, a)
			}
		}
		proxies = append(proxies, p)
	}
	return proxies, nil
}

func conditionOf(service *corev1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, servicespec.ProxyCondition)
}

// answer is one pod's statistics. The pod is nil if it was not asked.
type answer struct {
	pod  *corev1.Pod
	rows []row
	err  error
}

// row is a server, or a port's FRONTEND or BACKEND.
type row struct{ proxy, server, address, status, check string }

// ask asks the ready pods all at once, since one that cannot be reached takes seconds to say so.
func ask(ctx context.Context, stats Stats, pods []corev1.Pod) []answer {
	answers := make([]answer, len(pods))
	var asking sync.WaitGroup
	for i := range pods {
		isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
		if pod := &pods[i]; pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, isReady) {
			asking.Go(func() {
				text, err := stats(ctx, pod)
				if answers[i] = (answer{pod: pod, err: err}); err == nil {
					answers[i].rows, answers[i].err = parse(text)
				}
			})
		}
	}
	asking.Wait()
	return answers
}

func parse(text []byte) (rows []row, err error) {
	records, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil || len(records) == 0 {
		return nil, errors.Join(errors.New("these are not HAProxy's statistics"), err)
	}
	for _, record := range records[1:] {
		field := func(name string) string {
			if i := slices.Index(records[0], name); i >= 0 {
				return record[i]
			}
			return ""
		}
		check := strings.TrimSpace(field("check_desc") + " " + field("check_code"))
		rows = append(rows, row{field("# pxname"), field("svname"), field("addr"), field("status"), check})
	}
	return rows, nil
}

func (p *Proxy) add(service string, a answer) {
	if a.err != nil {
		p.StatsError = fmt.Sprintf("pod %s: %v", a.pod.Name, a.err)
	}
	for _, r := range a.rows {
		if number, ours := strings.CutPrefix(r.proxy, service+":"); ours {
			i := slices.IndexFunc(p.Ports, func(port Port) bool { return port.Port == number })
			if i < 0 {
				i, p.Ports = len(p.Ports), append(p.Ports, Port{Port: number, Backends: []Backend{}})
			}
			p.Ports[i].add(r)
		}
	}
}

// add leaves out the places that are kept for more pods, and the cluster IP that stands in for them all.
func (p *Port) add(r row) {
	if r.address == "" || strings.HasPrefix(r.status, "MAINT") || strings.HasSuffix(r.server, "cluster-ip") {
		return
	}
	i, known := slices.BinarySearchFunc(p.Backends, r.address, func(b Backend, address string) int { return strings.Compare(b.Address, address) })
	if !known {
		p.Backends = slices.Insert(p.Backends, i, Backend{Address: r.address, Up: true})
	}
	if !strings.HasPrefix(r.status, "UP") {
		p.Backends[i].Up, p.Backends[i].Check = false, r.check
	}
}
