//go:build linux

package haproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// hold opens a connection, and returns a function that makes a request on it.
func hold(t *testing.T, l Listener) (request func() error) {
	connection, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", l.ListenPort))
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	replies := bufio.NewReader(connection)
	request = func() error {
		fmt.Fprint(connection, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
		response, err := http.ReadResponse(replies, nil)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	must(t, request())
	return request
}

func TestNoConnectionIsDroppedByAChange(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p, old, renewed := newPod(t, dir), identities()[0], identities()[1]
		first, second, sick := startBackend(t, 1, nil), startBackend(t, 2, nil), startBackend(t, 3, nil)
		sick.sick.Store(true)
		plain, secure := p.listener(80), p.listener(443)
		plain.HTTP, secure.TLS, plain.Check.Path, secure.Check.Path = false, true, "/healthz", "/healthz"
		p.name(first, sick)
		p.mount("secrets/web/tls/site", old.secret())
		p.configure(plain, secure)
		p.start()
		p.awaitUp(2)
		eventually(t, "the sick pod is out", func() bool {
			return len(slices.DeleteFunc(p.stats(), func(row map[string]string) bool { return row["status"] != "DOWN" })) == 2
		})
		held := hold(t, plain)
		stops := []func(){load(t, newClient(nil), plain), load(t, newClient(trusting(old, renewed)), secure)}

		p.mount("secrets/web/tls/site", map[string]string{"tls.crt": renewed.crt, "tls.key": old.key})
		added := p.listener(8080)
		added.Check.Path = "/healthz"
		p.configure(plain, secure, added)
		eventually(t, "the bad Secret is named", func() bool { return p.read("run/rejected") == "Secret site has no usable tls.crt and tls.key\n" })
		eventually(t, "the statistics name it", func() bool {
			return slices.ContainsFunc(p.stats(), func(row map[string]string) bool { return row["# pxname"] == "rejected:secret:site" })
		})
		p.awaitUp(3)
		if !answers(trusting(old), secure)() {
			t.Error("the old certificate is not served")
		}

		// As an editor on Windows would save it.
		p.mount("secrets/web/tls/site", map[string]string{
			"tls.crt": strings.TrimSpace(strings.ReplaceAll(renewed.crt, "\n", "\r\n")), "tls.key": strings.ReplaceAll(renewed.key, "\n", "\r\n"),
		})
		eventually(t, "the new certificate is served", answers(trusting(renewed), secure))
		if rejected := p.read("run/rejected"); rejected != "" {
			t.Error("still rejected:", rejected)
		}
		must(t, held())
		if served := sick.served.Load(); served > 0 {
			t.Errorf("a reload sent %d requests to the pod that fails its check", served)
		}

		p.name(first, second)
		eventually(t, "the new pod is used", func() bool { return second.served.Load() > 0 })
		p.awaitUp(6)
		p.name(first)
		p.awaitUp(3)
		for _, stop := range stops {
			stop()
		}
	})
}

func TestStaleDNSCostsNoRequest(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p, gone, behindClusterIP := newPod(t, dir), startBackend(t, 1, nil), startBackend(t, 2, nil)
		l := p.listener(int32(behindClusterIP.address.Port()))
		l.ClusterIP, l.Check.Interval = behindClusterIP.address.Addr(), 2*time.Second
		p.name(gone)
		p.configure(l)
		p.start()
		p.awaitUp(2)
		if !answers(nil, l)() || behindClusterIP.served.Load() > 0 {
			t.Fatal("the pod does not get the requests")
		}
		must(t, gone.Shutdown(context.Background()))
		if _, err := get(newClient(nil), l); err != nil || behindClusterIP.served.Load() != 1 {
			t.Fatal("the cluster IP does not stand in:", err)
		}
	})
}

// kubectl oxide status reads these columns.
func TestTheStatisticsSayWhichPodFailsAndWhy(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p, sick := newPod(t, dir), startBackend(t, 1, nil)
		sick.sick.Store(true)
		l := p.listener(80)
		l.Check.Path = "/healthz"
		p.name(sick)
		p.configure(l)
		p.start()
		eventually(t, "the pod has its row", func() bool {
			return slices.ContainsFunc(p.stats(), func(row map[string]string) bool {
				return row["# pxname"] == "web:80" && row["addr"] == sick.address.String() && row["status"] == "DOWN" &&
					row["check_desc"] == "Layer7 wrong status" && row["check_code"] == "503"
			})
		})
	})
}

// A pod may be closing an idle connection, and a client does not expect that of one it has just opened.
func TestAClientsFirstRequestGetsANewConnection(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p := newPod(t, dir)
		l := p.listener(80)
		p.name(startBackend(t, 1, nil))
		p.configure(l)
		p.start()
		p.awaitUp(1)
		for range 20 {
			seen, err := get(newClient(nil), l)
			must(t, err)
			if number := seen.Get("Request-Number"); number != "1" {
				t.Fatalf("the request was number %q on its connection to the pod", number)
			}
		}
	})
}

func TestAPodStartsOnlyWithUsableSecrets(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p, site := newPod(t, dir), identities()[0]
		secure, unmounted := p.listener(443), p.listener(8443)
		secure.TLS, unmounted.TLS, unmounted.Service = true, true, "other"
		p.name(startBackend(t, 1, nil))
		p.mount("secrets/web/tls/site", map[string]string{"password": "x"})
		p.configure(secure, unmounted)
		p.start()
		eventually(t, "the Secret is named", func() bool { return strings.HasPrefix(p.read("run/rejected"), "Secret site has") })
		if p.stats() != nil {
			t.Error("the pod is ready")
		}
		p.mount("secrets/web/tls/site", site.secret())
		p.awaitUp(1)
		seen, err := get(newClient(trusting(site)), secure)
		must(t, err)
		if got := fmt.Sprint(seen["Seen-For"], seen["Seen-Proto"]); got != "[127.0.0.1] [https]" {
			t.Error("the pod saw", got)
		}
		outdated := trusting(site)
		outdated.MinVersion, outdated.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
		if answers(outdated, secure)() {
			t.Error("TLS 1.1 is accepted")
		}
		if connection, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", unmounted.ListenPort)); err == nil {
			connection.Close()
			t.Error("a port listens without its certificate")
		}
	})
}

func TestPodsAreVerifiedAndShownTheClientCertificate(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p, pods, stranger := newPod(t, dir), identities()[0], identities()[1]
		serving := func(i identity, auth tls.ClientAuthType) *tls.Config {
			pair, err := tls.X509KeyPair([]byte(i.crt), []byte(i.key))
			must(t, err)
			return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: auth}
		}
		open, mutual := startBackend(t, 1, serving(pods, tls.NoClientCert)), startBackend(t, 2, serving(pods, tls.RequireAnyClientCert))
		impostor := startBackend(t, 3, serving(stranger, tls.NoClientCert))
		l := p.listener(80)
		p.name(open, mutual, impostor)
		p.mount("secrets/web/backend/pods", map[string]string{"ca.crt": pods.crt})
		p.configure(l)
		p.start()
		p.awaitUp(3)
		l.BackendTLSSecret, l.Check.Path = "pods", "/healthz"
		p.configure(l)
		p.awaitUp(1)
		p.mount("secrets/web/backend/pods", pods.secret())
		p.awaitUp(2)
		eventually(t, "both pods have served", func() bool { return answers(nil, l)() && open.served.Load() > 0 && mutual.served.Load() > 0 })
		if impostor.served.Load() > 0 {
			t.Error("a pod of another authority was served")
		}
		p.mount("secrets/web/backend/pods", map[string]string{"ca.crt": "none"})
		eventually(t, "the Secret is named", func() bool { return p.read("run/rejected") == "Secret pods has no usable ca.crt\n" })
		if !answers(nil, l)() {
			t.Error("what was served is not")
		}
	})
}

func TestAStoppingPodFinishesItsConnections(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		p := newPod(t, dir)
		l := p.listener(80)
		l.HTTP = false
		p.name(startBackend(t, 1, nil))
		p.configure(l)
		p.start()
		p.awaitUp(1)
		connection, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", l.ListenPort))
		must(t, err)
		defer connection.Close()
		must(t, p.script.Process.Signal(syscall.SIGUSR1))
		eventually(t, "HAProxy has been told to stop", func() bool { return p.stats() == nil })
		fmt.Fprint(connection, "GET / HTTP/1.0\r\n\r\n")
		if reply, err := io.ReadAll(connection); err != nil || !strings.HasSuffix(string(reply), "\r\n1") {
			t.Errorf("got %q, %v", reply, err)
		}
		connection.Close()
		select {
		case <-p.exited:
		case <-time.After(patience):
			t.Error("the script does not end")
		}
	})
}
