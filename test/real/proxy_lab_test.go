//go:build real && linux

package real

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/workstation"
)

const siteName = "shop.example"

// proxyLab has three pods of test/real/echo, and lets nothing but restricted pods run beside them.
type proxyLab struct {
	*lab
	ca authority
}

const echoManifests = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: echo}
spec:
  replicas: 3
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec:
      nodeName: apps
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: tls, secret: {secretName: echo}}]
      containers:
        - name: echo
          image: echo
          command: [/echo]
          ports: [{name: web, containerPort: 8080}]
          readinessProbe: {httpGet: {port: web}, periodSeconds: 2, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          volumeMounts: [{name: tls, mountPath: /tls}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

func startProxyLab(t *testing.T) *proxyLab {
	t.Helper()
	l := &proxyLab{startDualStack(t, "iptables", "Status"), newAuthority(t)}
	pushEcho(t)
	l.run(t, "kubectl label namespace default pod-security.kubernetes.io/enforce=restricted")
	l.putSecret(t, "echo", l.ca.issue(t, "echo"))
	must(t, l.Apply(t.Context(), echoManifests))
	l.run(t, "kubectl rollout status deployment/echo --timeout=%s", patience)
	return l
}

// pushEcho makes an image of the layer that `make test-real` builds.
func pushEcho(t *testing.T) {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = crane.Append(image, filepath.Join(checkout, ".cache/echo/layer.tar"))
	must(t, err)
	registry, _, _ := strings.Cut(workstation.Registry, "/")
	must(t, crane.Push(image, registry+"/library/echo:latest"))
}

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func newAuthority(t *testing.T) authority {
	return authority{}.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
}

func (a authority) sign(t *testing.T, template *x509.Certificate) authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if a.key == nil {
		a = authority{template, key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	return authority{certificate, key}
}

// issue returns the data of a Secret, with a certificate for the site that a common name tells from others.
func (a authority) issue(t *testing.T, commonName string) map[string][]byte {
	leaf := a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: commonName}, DNSNames: []string{siteName}})
	key, err := keyutil.MarshalPrivateKeyToPEM(leaf.key)
	must(t, err)
	encode := func(c *x509.Certificate) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})
	}
	return map[string][]byte{"tls.crt": encode(leaf.certificate), "tls.key": key, "ca.crt": encode(a.certificate)}
}

func (a authority) trusted() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: siteName}
	config.RootCAs.AddCert(a.certificate)
	return config
}

func (l *proxyLab) putSecret(t *testing.T, name string, data map[string][]byte) {
	t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Type: corev1.SecretTypeTLS, Data: data}
	if err := l.Client.Update(t.Context(), secret); err != nil {
		must(t, l.Client.Create(t.Context(), secret))
	}
}

// proxied returns a Service for the echo pods. Its annotations are written as name=value, without k8s.oxide/.
func proxied(name string, ports map[int32]string, annotations ...string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": "echo"}, IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack)},
	}
	for port, target := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("port-", port), Port: port, TargetPort: intstr.Parse(target)})
	}
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, "k8s.oxide/"+key, value)
	}
	return service
}

// create makes Services that last as long as the test, and then expects nothing to be left of their proxies.
func (l *proxyLab) create(t *testing.T, services ...*corev1.Service) {
	t.Helper()
	var names []string
	for _, service := range services {
		must(t, l.Client.Create(t.Context(), service))
		names = append(names, service.Name)
	}
	t.Cleanup(func() {
		if t.Failed() {
			l.cleanUp(t, "kubectl get pods,services --output wide; kubectl get events | tail -n 40; kubectl logs --selector k8s.oxide/proxy --tail 30")
		}
		l.cleanUp(t, "kubectl delete service --ignore-not-found %s --timeout=%s", strings.Join(names, " "), patience)
		l.cleanUp(t, "kubectl wait --for=delete deployments,configmaps,poddisruptionbudgets,services --selector k8s.oxide/proxy --timeout=%s", patience)
	})
}

func (l *proxyLab) annotate(t *testing.T, service string, annotations ...string) {
	t.Helper()
	l.run(t, "kubectl annotate --overwrite service %s k8s.oxide/%s", service, strings.Join(annotations, " k8s.oxide/"))
}

// await waits until a Service's condition k8s.oxide/ProxyReady has some text in "reason: message".
func (l *proxyLab) await(t *testing.T, name, text string) {
	t.Helper()
	eventually(t, "the proxy of "+name, func() error {
		var service corev1.Service
		must(t, l.Client.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}, &service))
		if c := meta.FindStatusCondition(service.Status.Conditions, "k8s.oxide/ProxyReady"); c == nil || !strings.Contains(c.Reason+": "+c.Message, text) {
			return fmt.Errorf("got %v, want %q", c, text)
		}
		return nil
	})
}

// external waits until a Service shows so many addresses, and returns them.
func (l *proxyLab) external(t *testing.T, name string, count int) (addresses []netip.Addr) {
	t.Helper()
	eventually(t, "the addresses of "+name, func() error {
		addresses = slices.DeleteFunc(l.ingress(t, name), netip.Addr.IsPrivate)
		return want("addresses", len(addresses), count)
	})
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

func (l *proxyLab) pods(t *testing.T, options ...client.ListOption) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	must(t, l.Client.List(t.Context(), &pods, options...))
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// site is a port of an address, as a client sees it.
type site struct {
	from host
	at   netip.AddrPort
	// tls is nil for plain HTTP.
	tls *tls.Config
}

func at(address netip.Addr, port uint16) site {
	return site{from: customer, at: netip.AddrPortFrom(address, port)}
}

func (s site) over(config *tls.Config) site {
	s.tls = config
	return s
}

func (s site) dial() (net.Conn, error) {
	dialer := net.Dialer{Timeout: requestTimeout, LocalAddr: &net.TCPAddr{IP: s.from.towards(s.at.Addr()).AsSlice()}}
	conn, err := dialer.Dial("tcp", s.at.String())
	if err != nil {
		return nil, err
	}
	tcp := conn.(*net.TCPConn)
	if err := errors.Join(checkFirstTry(tcp), tcp.SetLinger(0)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if s.tls != nil {
		return tls.Client(conn, s.tls), nil
	}
	return conn, nil
}

// reply is an attempt, how the pod learned of the client, and the common name of the certificate that the client saw.
type reply struct {
	attempt
	by, certificate string
}

// get makes a request on a connection of its own, and claims to come from somewhere else.
func (s site) get() (r reply) {
	r.start = time.Now()
	conn, err := s.dial()
	if r.err = err; err != nil {
		return r
	}
	defer conn.Close()
	deadlineErr := conn.SetDeadline(time.Now().Add(3 * requestTimeout))
	_, writeErr := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+siteName+"\r\nX-Forwarded-For: 192.0.2.99\r\nX-Forwarded-Proto: gopher\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if r.err = errors.Join(deadlineErr, writeErr, err); r.err != nil {
		return r
	}
	defer response.Body.Close()
	if _, err := fmt.Fscanf(response.Body, "Hello from %s to %s by %s", &r.pod, &r.source, &r.by); err != nil {
		r.err = fmt.Errorf("%s: %w", response.Status, err)
	}
	if secure, ok := conn.(*tls.Conn); ok {
		r.certificate = secure.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	return r
}

// seenBy checks that the pod has learned the client's true address in some way.
func (s site) seenBy(how string) func() error {
	return func() error {
		r := s.get()
		return errors.Join(r.err, want("how the pod was told", r.by, how), want("the source", r.source, s.from.towards(s.at.Addr()).String()))
	}
}

func (s site) presents(commonName string) func() error {
	return func() error {
		r := s.get()
		return errors.Join(r.err, want("the certificate", r.certificate, commonName))
	}
}

// spread counts which pods answer so many requests.
func (s site) spread(t *testing.T, requests int) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range requests {
		r := s.get()
		must(t, r.err)
		counts[r.pod]++
	}
	return counts
}

func (s site) openSocket(t *testing.T) (ask func() attempt) {
	t.Helper()
	config, err := websocket.NewConfig("ws://"+siteName+"/socket", "http://"+siteName)
	must(t, err)
	conn, err := s.dial()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	socket, err := websocket.NewClient(config, conn)
	must(t, err)
	return inTurn(func() attempt {
		start, echoed := time.Now(), ""
		err := errors.Join(conn.SetDeadline(start.Add(3*requestTimeout)), websocket.Message.Send(socket, "ping"), websocket.Message.Receive(socket, &echoed))
		return attempt{start: start, err: errors.Join(err, want("the echo", echoed, "ping"))}
	})
}

// openKeepAlive sends requests that no client may send twice, on connections that it keeps for as long as it is let.
func (s site) openKeepAlive(t *testing.T) (ask func() attempt) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return s.dial() }}
	t.Cleanup(transport.CloseIdleConnections)
	return func() attempt {
		start := time.Now()
		response, err := (&http.Client{Transport: transport, Timeout: 3 * requestTimeout}).Post("http://"+siteName, "text/plain", strings.NewReader("order"))
		if err != nil {
			return attempt{start: start, err: err}
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return attempt{start: start, err: errors.Join(err, want("the status", response.StatusCode, http.StatusOK))}
	}
}

// dropsNothing does something while each site has new connections, kept ones and perhaps a WebSocket. None may fail.
func dropsNothing(t *testing.T, sites []site, withSocket bool, do func()) {
	t.Helper()
	streams := map[string]func() attempts{}
	for _, s := range sites {
		streams[fmt.Sprint("new connections to ", s.at)] = repeat(t, func() attempt { return s.get().attempt })
		streams[fmt.Sprint("kept connections to ", s.at)] = repeat(t, s.openKeepAlive(t))
		if withSocket {
			streams[fmt.Sprint("a WebSocket to ", s.at)] = repeat(t, s.openSocket(t))
		}
	}
	began := time.Now()
	do()
	took := time.Since(began).Round(time.Second)
	// Long enough for kube-proxy to act on the last change, and for any harm that does to show.
	time.Sleep(3 * time.Second)
	var total, lost int
	for what, stop := range streams {
		made := stop()
		failed := made.failed()
		if total, lost = total+len(made), lost+len(failed); len(failed) > 0 {
			t.Errorf("%s: %v; the first at %s with: %v", what, made, failed[0].start.Format(time.StampMilli), failed[0].err)
		}
	}
	t.Logf("RESULT: took %v, and %d of %d requests failed", took, lost, total)
}
