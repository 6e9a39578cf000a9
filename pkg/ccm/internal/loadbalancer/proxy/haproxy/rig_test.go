//go:build linux

package haproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"k8s.io/client-go/util/cert"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// eachHAProxy runs a test with the haproxy on the PATH, or with that in each directory of HAPROXY_DIRS.
func eachHAProxy(t *testing.T, test func(t *testing.T, dir string)) {
	t.Parallel()
	dirs := filepath.SplitList(os.Getenv("HAPROXY_DIRS"))
	if len(dirs) == 0 {
		program, err := exec.LookPath("haproxy")
		if err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
		must(t, err)
		dirs = []string{filepath.Dir(program)}
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			test(t, dir)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const patience = 3 * time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

// lastPort counts up below the ephemeral range, where no other test's client or server can take a port from us.
var lastPort atomic.Int32

func freePort(t *testing.T) int32 {
	lastPort.CompareAndSwap(0, 10000+rand.Int32N(8000))
	for {
		port := lastPort.Add(1)
		if listener, err := net.Listen("tcp", fmt.Sprint(":", port)); err == nil {
			must(t, listener.Close())
			return port
		}
	}
}

// pod stands for a proxy's pod: the script, its volumes and its DNS, all on loopback.
type pod struct {
	t         *testing.T
	dir       string
	script    *exec.Cmd
	exited    chan struct{}
	statsPort int32
	backends  atomic.Pointer[[]*backend]
}

func newPod(t *testing.T, programDir string) *pod {
	p := &pod{t: t, dir: t.TempDir(), exited: make(chan struct{}), statsPort: freePort(t)}
	p.name()
	must(t, os.Mkdir(p.dir+"/run", 0o700))
	// The namespace is called svc.
	must(t, os.WriteFile(p.dir+"/resolv.conf", []byte("search svc.svc.example svc.example example\n"), 0o600))
	p.script = exec.Command("bash", "config/"+ScriptName, p.dir+"/config", p.dir+"/secrets", p.dir+"/run")
	p.script.Dir, p.script.SysProcAttr = p.dir, &syscall.SysProcAttr{Setpgid: true}
	p.script.Env = []string{
		"PATH=" + programDir + ":" + os.Getenv("PATH"), "POD_IP=127.0.0.1", "DNS_SERVER=" + p.serveDNS(), "RESOLV_CONF=" + p.dir + "/resolv.conf",
		fmt.Sprint("STATS_PORT=", p.statsPort), fmt.Sprint("CLI_PORT=", freePort(t)), "DRAIN_SECONDS=3",
	}
	return p
}

func (p *pod) start() {
	output, err := os.Create(p.dir + "/log")
	must(p.t, err)
	p.script.Stdout, p.script.Stderr = output, output
	must(p.t, errors.Join(p.script.Start(), output.Close()))
	go func() {
		_ = p.script.Wait()
		close(p.exited)
	}()
	p.t.Cleanup(func() {
		_ = syscall.Kill(-p.script.Process.Pid, syscall.SIGKILL)
		if <-p.exited; p.t.Failed() {
			p.t.Log(p.read("log"))
		}
	})
}

func (p *pod) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(p.dir, file))
	return string(text)
}

// mount replaces a volume's files in one step, as the kubelet does.
func (p *pod) mount(path string, files map[string]string) {
	data, err := os.MkdirTemp(p.dir, "data")
	must(p.t, err)
	for name, text := range files {
		must(p.t, os.WriteFile(filepath.Join(data, name), []byte(text), 0o600))
	}
	path = filepath.Join(p.dir, path)
	must(p.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(data, data+".link"), os.Rename(data+".link", path)))
}

func (p *pod) configure(listeners ...Listener) {
	p.mount("config", Config{Threads: 2, Listeners: listeners}.Files())
}

// listener allows many failed checks, as a busy machine can miss some. One that has never passed is out at its first.
func (p *pod) listener(port int32) Listener {
	return Listener{
		Service: "web", Port: port, ListenPort: freePort(p.t), Pods: SRV{Port: "p", Service: "pods", Namespace: "shop"},
		Proxy: servicespec.Proxy{
			HTTP: true, IdleTimeout: 5 * time.Minute, Check: servicespec.HealthCheck{Interval: 500 * time.Millisecond, Timeout: 10 * time.Second, Retries: 100},
		},
	}
}

// stats returns the rows of HAProxy's statistics, each by the names of its columns.
func (p *pod) stats() (rows []map[string]string) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/stats;csv", p.statsPort))
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	records, _ := csv.NewReader(response.Body).ReadAll()
	for _, record := range records {
		row := map[string]string{}
		for i, value := range record {
			row[records[0][i]] = value
		}
		rows = append(rows, row)
	}
	return rows
}

// awaitUp waits until so many servers have passed a check, over all listeners.
func (p *pod) awaitUp(want int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint(want, " servers are up"), func() bool {
		up := 0
		for _, row := range p.stats() {
			if row["type"] == "2" && row["status"] == "UP" && strings.HasSuffix(row["check_status"], "OK") {
				up++
			}
		}
		return up == want
	})
}

// name sets the backends that DNS names.
func (p *pod) name(backends ...*backend) { p.backends.Store(&backends) }

func (p *pod) serveDNS() (address string) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(p.t, err)
	p.t.Cleanup(func() { socket.Close() })
	go func() {
		buffer := make([]byte, 1500)
		for {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(buffer[:n]) == nil {
				reply := p.answer(query)
				packed, _ := reply.Pack()
				_, _ = socket.WriteTo(packed, from)
			}
		}
	}()
	return socket.LocalAddr().String()
}

// answer is that of a cluster's DNS for a headless Service.
func (p *pod) answer(query dnsmessage.Message) dnsmessage.Message {
	question := query.Questions[0]
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true}, Questions: query.Questions}
	for _, b := range *p.backends.Load() {
		host := dnsmessage.MustNewName(strings.ReplaceAll(b.address.Addr().String(), ".", "-") + ".pods.shop.svc.example.")
		a := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: host, Class: dnsmessage.ClassINET}, Body: &dnsmessage.AResource{A: b.address.Addr().As4()}}
		switch {
		case question.Name.String() == "_p._tcp.pods.shop.svc.example.":
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.SRVResource{Weight: 50, Port: b.address.Port(), Target: host}})
			reply.Additionals = append(reply.Additionals, a)
		case question.Name == host && question.Type == dnsmessage.TypeA:
			reply.Answers = append(reply.Answers, a)
		}
	}
	if len(reply.Answers) == 0 {
		reply.RCode = dnsmessage.RCodeNameError
	}
	return reply
}

// backend is a web server that answers with its number. Its /healthz can be made to fail.
type backend struct {
	*http.Server
	address netip.AddrPort
	sick    atomic.Bool
	served  atomic.Int32
}

// requestCount is the key under which a connection counts its requests.
type requestCount struct{}

func startBackend(t *testing.T, number int, secure *tls.Config) *backend {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.1.%d:0", number))
	must(t, err)
	b := &backend{address: netip.MustParseAddrPort(listener.Addr().String())}
	b.Server = &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			b.served.Add(1)
			w.Header().Set("Request-Number", fmt.Sprint(r.Context().Value(requestCount{}).(*atomic.Int32).Add(1)))
			w.Header()["Seen-For"], w.Header()["Seen-Proto"] = r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"]
			_, _ = io.WriteString(w, strconv.Itoa(number))
		} else if b.sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	b.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, requestCount{}, new(atomic.Int32))
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	go func() { _ = b.Serve(listener) }()
	t.Cleanup(func() { b.Close() })
	return b
}

// identity is a certificate for 127.0.0.1, from an authority of its own.
type identity struct{ crt, key string }

var identities = sync.OnceValue(func() (all [2]identity) {
	for i := range all {
		crt, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		if err != nil {
			panic(err)
		}
		all[i] = identity{string(crt), string(key)}
	}
	return all
})

func (i identity) secret() map[string]string {
	return map[string]string{"tls.crt": i.crt, "tls.key": i.key, "ca.crt": i.crt}
}

func trusting(trusted ...identity) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, i := range trusted {
		config.RootCAs.AppendCertsFromPEM([]byte(i.crt))
	}
	return config
}

// get makes a request that is never sent twice, on a new connection unless the client keeps one.
func get(client *http.Client, l Listener) (http.Header, error) {
	scheme := map[bool]string{false: "http", true: "https"}[l.TLS]
	request, err := http.NewRequest(http.MethodPost, fmt.Sprintf("%s://127.0.0.1:%d/", scheme, l.ListenPort), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Forwarded-For", "192.0.2.1")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		return nil, errors.Join(err, errors.New(response.Status))
	}
	return response.Header, nil
}

func newClient(secure *tls.Config) *http.Client {
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}
}

func answers(secure *tls.Config, l Listener) func() bool {
	return func() bool {
		_, err := get(newClient(secure), l)
		return err == nil
	}
}

// load sends requests until the function that it returns is called, and fails the test if one fails.
func load(t *testing.T, client *http.Client, l Listener) (stop func()) {
	var stopped atomic.Bool
	var done sync.WaitGroup
	done.Go(func() {
		for ; !stopped.Load(); time.Sleep(20 * time.Millisecond) {
			if _, err := get(client, l); err != nil {
				t.Error("a request failed:", err)
			}
		}
	})
	stop = func() {
		stopped.Store(true)
		done.Wait()
	}
	t.Cleanup(stop)
	return stop
}

var quiet = log.New(io.Discard, "", 0)
