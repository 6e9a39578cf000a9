//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const httpPort, udpPort = 80, 5353

// app is a web server with a LoadBalancer Service, set up as a careful user would: it drains before it stops.
type app struct {
	Name     string
	Replicas int
	// Nodes, if set, limits where the pods run. Apart keeps them on different nodes.
	Nodes        []string
	Apart        bool
	CPU          string
	Local        bool
	SourceRanges []string
	// StartSeconds is how long a pod takes to be ready.
	StartSeconds int
	// Bare leaves out the Service.
	Bare bool
}

var appTemplate = template.Must(template.New("app").Parse(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.Name}}}
spec:
  replicas: {{.Replicas}}
  selector: {matchLabels: {app: {{.Name}}}}
  template:
    metadata: {labels: {app: {{.Name}}}}
    spec:
      containers:
        - name: nginx
          image: nginx
          resources: {requests: {cpu: {{or .CPU "10m"}}}}
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 5, initialDelaySeconds: {{.StartSeconds}}}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
      affinity:
        {{- with .Nodes}}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [{{range .}}{{.}}, {{end}}]}]}]
        {{- end}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- if .Apart}}
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: {{.Name}}}}}
            {{- else}} []{{end}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{.Name}}}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: {{.Name}}}}}
{{- if not .Bare}}
---
apiVersion: v1
kind: Service
metadata: {name: {{.Name}}}
spec:
  type: LoadBalancer
  selector: {app: {{.Name}}}
  ports: [{name: http, port: 80}, {name: echo, port: 5353, protocol: UDP}]
  externalTrafficPolicy: {{if .Local}}Local{{else}}Cluster{{end}}
  loadBalancerSourceRanges: [{{range .SourceRanges}}{{.}}, {{end}}]
{{- end}}
`))

func (a app) manifests(t *testing.T) string {
	var text strings.Builder
	must(t, appTemplate.Execute(&text, a))
	return text.String()
}

// deploy returns once the apps' pods are ready.
func (l *lab) deploy(t *testing.T, apps ...app) {
	t.Helper()
	for _, a := range apps {
		must(t, l.Apply(t.Context(), a.manifests(t)))
	}
	for _, a := range apps {
		l.run(t, "kubectl rollout status deployment/%s --timeout=%s", a.Name, patience)
	}
}

// expose returns the app's floating IP, once every replica has answered there or, under Local, one has.
func (l *lab) expose(t *testing.T, a app) netip.Addr {
	t.Helper()
	l.deploy(t, a)
	var address netip.Addr
	answered := map[string]bool{}
	eventually(t, a.Name+" to be served", func() error {
		ingress := l.ingress(t, a.Name)
		if len(ingress) == 0 {
			return errors.New("its status has no address")
		}
		address = ingress[0]
		got := customer.get(address)
		if got.err != nil || a.Local {
			return got.err
		}
		answered[got.pod] = true
		return want("pods that have answered", len(answered), a.Replicas)
	})
	return address
}

// withdraw deletes an app, and waits until its address and ports are free.
func (l *lab) withdraw(t *testing.T, a app) {
	t.Helper()
	l.run(t, "kubectl delete deployment,poddisruptionbudget,service %s --timeout=%s", a.Name, patience)
}

// ingress returns the addresses in a Service's status: the external ones, and then any private ones.
func (l *lab) ingress(t *testing.T, name string) []netip.Addr {
	t.Helper()
	var service corev1.Service
	must(t, l.Client.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}, &service))
	var addresses []netip.Addr
	for _, entry := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, netip.MustParseAddr(entry.IP))
	}
	return addresses
}

// holder returns the name and the private address of the instance that has an address of either kind, if any.
func (l *lab) holder(address netip.Addr) (string, netip.Addr) {
	for _, instance := range l.Rack.State().Instances {
		if slices.Contains(instance.FloatingIPs, address) || slices.Contains(instance.ExternalSubnets, netip.PrefixFrom(address, address.BitLen())) {
			return instance.Name, instance.NICs[0].IPv4
		}
	}
	return "", netip.Addr{}
}

// underLoad does something under a steady stream of requests, and reports how they fared. The address must be served again.
func (l *lab) underLoad(t *testing.T, address netip.Addr, do func()) attempts {
	t.Helper()
	stop := customer.stream(t, address)
	do()
	var served int
	eventually(t, "a second of replies", func() error {
		if served++; customer.get(address).err != nil {
			served = 0
		}
		return want("replies in a row", served, 5)
	})
	// Long enough for kube-proxy to act on the last change, and for any harm that does to show.
	time.Sleep(2 * time.Second)
	made := stop()
	t.Log("RESULT:", made)
	return made
}

// unharmed fails the test if a request failed.
func unharmed(t *testing.T, made attempts) {
	t.Helper()
	if failed := made.failed(); len(failed) > 0 {
		t.Error(fmt.Errorf("%v; the first with: %w", made, failed[0].err))
	}
}
