// Command echo is the pod behind a proxy in the tests on real guests. It tells each client what it has learned of them.
//
//	8080  HTTP, with a WebSocket at /socket, and a /healthz that fails between /sick and /well
//	8081  the same, after a header of the PROXY protocol
//	8443  the same, over TLS, for clients with a certificate from /tls/ca.crt
package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/net/websocket"
)

func main() {
	pair := must(tls.LoadX509KeyPair("/tls/tls.crt", "/tls/tls.key"))
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(must(os.ReadFile("/tls/ca.crt")))
	mutual := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients}
	server := &http.Server{
		Handler: handler(), ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	go func() { log.Fatal(server.Serve(proxiedListener{must(net.Listen("tcp", ":8081"))})) }()
	go func() { log.Fatal(server.Serve(must(tls.Listen("tcp", ":8443", mutual)))) }()
	log.Fatal(server.Serve(must(net.Listen("tcp", ":8080"))))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

type connKey struct{}

func handler() http.Handler {
	var sick atomic.Bool
	mux, pod := http.NewServeMux(), must(os.Hostname())
	mux.Handle("/socket", websocket.Handler(func(c *websocket.Conn) { _, _ = io.Copy(c, c) }))
	mux.HandleFunc("/sick", func(http.ResponseWriter, *http.Request) { sick.Store(true) })
	mux.HandleFunc("/well", func(http.ResponseWriter, *http.Request) { sick.Store(false) })
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		if sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		source, how := strings.Join(r.Header.Values("X-Forwarded-For"), ","), r.Header.Get("X-Forwarded-Proto")
		if c, ok := r.Context().Value(connKey{}).(*proxiedConn); ok {
			source, how = c.source, fmt.Sprintf("v%d-to-%d", c.version, c.port)
		}
		if r.TLS != nil {
			how = "certificate-of-" + r.TLS.PeerCertificates[0].Subject.CommonName
		}
		fmt.Fprintf(w, "Hello from %s to %s by %s\n", pod, cmp.Or(source, "unknown"), cmp.Or(how, "nothing"))
	})
	return mux
}

type proxiedListener struct{ net.Listener }

func (l proxiedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return &proxiedConn{Conn: c, rest: bufio.NewReader(c)}, err
}

type proxiedConn struct {
	net.Conn
	rest    *bufio.Reader
	version int
	source  string
	// port is the one that the client called.
	port uint16
}

func (c *proxiedConn) Read(p []byte) (int, error) {
	if c.version == 0 {
		if err := c.readHeader(); err != nil {
			return 0, err
		}
	}
	return c.rest.Read(p)
}

// readHeader follows https://www.haproxy.org/download/3.2/doc/proxy-protocol.txt.
func (c *proxiedConn) readHeader() error {
	const signature = "\r\n\r\n\x00\r\nQUIT\n"
	if start, _ := c.rest.Peek(len(signature)); string(start) != signature {
		var family, destination, sourcePort string
		c.version = 1
		_, err := fmt.Fscanf(c.rest, "PROXY %s %s %s %s %d\r\n", &family, &c.source, &destination, &sourcePort, &c.port)
		return err
	}
	header := make([]byte, len(signature)+4)
	if _, err := io.ReadFull(c.rest, header); err != nil {
		return err
	}
	body := make([]byte, binary.BigEndian.Uint16(header[14:]))
	_, err := io.ReadFull(c.rest, body)
	// A health check's header has no addresses.
	if size := map[byte]int{0x11: 4, 0x21: 16}[header[13]]; size > 0 && len(body) >= 2*size+4 {
		source, _ := netip.AddrFromSlice(body[:size])
		c.source, c.port = source.String(), binary.BigEndian.Uint16(body[2*size+2:])
	}
	c.version = 2
	return err
}
