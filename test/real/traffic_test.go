//go:build real && linux

package real

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// requestTimeout is long because loss is told by retransmission, which a busy machine does not cause.
	requestTimeout  = 3 * time.Second
	requestInterval = 50 * time.Millisecond
)

// host is one of the two clients outside the VPC that the simulator's namespace has.
type host struct {
	netip.Addr
	v6 netip.Addr
}

var (
	customer = host{netip.MustParseAddr("203.0.113.10"), netip.MustParseAddr("2001:db8:113::10")}
	stranger = host{netip.MustParseAddr("198.51.100.10"), netip.MustParseAddr("2001:db8:100::10")}
)

// towards returns the address from which the host calls another.
func (h host) towards(address netip.Addr) netip.Addr {
	if address.Is6() {
		return h.v6
	}
	return h.Addr
}

// attempt is one request: when it began, which pod answered, and whom the pod took it to be from.
type attempt struct {
	start       time.Time
	pod, source string
	err         error
}

func (a *attempt) read(reply string) {
	_, a.err = fmt.Sscanf(reply, "Hello from %s to %s", &a.pod, &a.source)
}

// get makes an HTTP request on a connection of its own.
func (h host) get(address netip.Addr) attempt { return h.getAt(netip.AddrPortFrom(address, httpPort)) }

func (h host) getAt(to netip.AddrPort) attempt { return h.getFrom(0, to) }

var probes atomic.Int32

// probe is getAt for an address that may not be served yet. A SYN that reaches the holder of a routed address before
// kube-proxy's rule does leaves a conntrack entry, which for two minutes swallows any connection from the same port.
// So probes have ports of their own, below those that the kernel gives out.
func (h host) probe(to netip.AddrPort) attempt { return h.getFrom(20000+int(probes.Add(1)%10000), to) }

func (h host) getFrom(port int, to netip.AddrPort) (a attempt) {
	from := &net.TCPAddr{IP: h.towards(to.Addr()).AsSlice(), Port: port}
	dialer := net.Dialer{Timeout: requestTimeout, LocalAddr: from, Control: func(_, _ string, _ syscall.RawConn) error {
		a.start = time.Now()
		return nil
	}}
	conn, err := dialer.Dial("tcp", to.String())
	if a.err = err; err != nil {
		return a
	}
	defer conn.Close()
	// Ending with a reset leaves the pod no socket in TIME_WAIT, which would cost a later connection from that port its SYN.
	tcp := conn.(*net.TCPConn)
	if a.err = errors.Join(checkFirstTry(tcp), tcp.SetLinger(0), conn.SetDeadline(time.Now().Add(requestTimeout))); a.err != nil {
		return a
	}
	_, writeErr := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	reply, readErr := io.ReadAll(conn)
	if a.err = errors.Join(writeErr, readErr); a.err == nil {
		_, body, _ := strings.Cut(string(reply), "\r\n\r\n")
		a.read(body)
	}
	return a
}

// checkFirstTry keeps TCP's own retries from hiding a gap in service.
func checkFirstTry(conn *net.TCPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var info *unix.TCPInfo
	if err := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }); err != nil {
		return err
	}
	if err == nil && info.Total_retrans > 0 {
		return errors.New("the first SYN was lost")
	}
	return err
}

// flow sends datagrams from one port, as a long-lived UDP client does.
type flow struct{ *net.UDPConn }

func (h host) openFlow(t *testing.T, address netip.Addr) flow {
	return h.openFlowTo(t, netip.AddrPortFrom(address, udpPort))
}

func (h host) openFlowTo(t *testing.T, to netip.AddrPort) flow {
	conn, err := net.DialUDP("udp", &net.UDPAddr{IP: h.towards(to.Addr()).AsSlice()}, net.UDPAddrFromAddrPort(to))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return flow{conn}
}

func (f flow) ask() (a attempt) {
	a.start = time.Now()
	reply := make([]byte, 512)
	_, writeErr := f.Write([]byte("?"))
	deadlineErr := f.SetReadDeadline(time.Now().Add(time.Second))
	n, readErr := f.Read(reply)
	if a.err = errors.Join(writeErr, deadlineErr, readErr); a.err == nil {
		a.read(string(reply[:n]))
	}
	return a
}

// session sends every request over one connection, as a long-lived TCP client does.
type session struct {
	conn    net.Conn
	replies *bufio.Reader
}

func (h host) openSession(t *testing.T, to netip.AddrPort) session {
	dialer := net.Dialer{Timeout: requestTimeout, LocalAddr: &net.TCPAddr{IP: h.towards(to.Addr()).AsSlice()}}
	conn, err := dialer.Dial("tcp", to.String())
	must(t, err)
	must(t, conn.(*net.TCPConn).SetLinger(0))
	t.Cleanup(func() { conn.Close() })
	return session{conn, bufio.NewReader(conn)}
}

func (s session) ask() (a attempt) {
	a.start = time.Now()
	deadlineErr := s.conn.SetDeadline(a.start.Add(requestTimeout))
	_, writeErr := io.WriteString(s.conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
	reply, err := http.ReadResponse(s.replies, nil)
	if a.err = errors.Join(deadlineErr, writeErr, err); a.err != nil {
		return a
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if a.err = err; err == nil {
		a.read(string(body))
	}
	return a
}

// inTurn lets a session or a flow be asked by a stream, whose requests may overlap.
func inTurn(ask func() attempt) func() attempt {
	var (
		mu     sync.Mutex
		broken error
	)
	return func() attempt {
		mu.Lock()
		defer mu.Unlock()
		// Otherwise each of the requests that wait would take its whole timeout.
		if broken != nil {
			return attempt{start: time.Now(), err: broken}
		}
		a := ask()
		broken = a.err
		return a
	}
}

// attempts are in the order in which they began.
type attempts []attempt

// stream makes a request at every interval, whatever became of the last, until stop is called.
func (h host) stream(t *testing.T, address netip.Addr) (stop func() attempts) {
	return repeat(t, func() attempt { return h.get(address) })
}

func repeat(t *testing.T, ask func() attempt) (stop func() attempts) {
	var (
		mu      sync.Mutex
		made    attempts
		running sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	running.Go(func() {
		for ticks := time.Tick(requestInterval); ctx.Err() == nil; <-ticks {
			running.Go(func() {
				a := ask()
				mu.Lock()
				defer mu.Unlock()
				made = append(made, a)
			})
		}
	})
	t.Cleanup(running.Wait)
	return func() attempts {
		cancel()
		running.Wait()
		slices.SortFunc(made, func(a, b attempt) int { return a.start.Compare(b.start) })
		return made
	}
}

func (all attempts) failed() attempts {
	return slices.DeleteFunc(slices.Clone(all), func(a attempt) bool { return a.err == nil })
}

// longestSilence is the longest run of requests that all failed.
func (all attempts) longestSilence() (longest time.Duration) {
	var since time.Time
	for _, a := range all {
		if a.err == nil {
			since = time.Time{}
			continue
		}
		if since.IsZero() {
			since = a.start
		}
		longest = max(longest, a.start.Sub(since)+requestInterval)
	}
	return longest
}

func (all attempts) String() string {
	return fmt.Sprintf("%d of %d requests failed; the longest silence was %v", len(all.failed()), len(all), all.longestSilence().Round(requestInterval))
}
