//go:build datapath && linux

package datapath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	servicePort = 443
	podPort     = 8443
	// connectTimeout is long because loss is told by retransmission, which a busy machine does not cause.
	connectTimeout  = 3 * time.Second
	connectInterval = 50 * time.Millisecond
)

// serve answers each connection with the backend's name and the address that it came from.
func (h *host) serve(t *testing.T, name string) {
	var listener net.Listener
	must(t, h.do(func() (err error) {
		listener, err = net.Listen("tcp4", netip.AddrPortFrom(h.address, podPort).String())
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			fmt.Fprintln(conn, name, conn.RemoteAddr().(*net.TCPAddr).IP)
			conn.Close()
		}
	}()
}

// attempt is one connection: when it began, who answered, and whom the backend took it to be from.
type attempt struct {
	start           time.Time
	backend, source string
	err             error
}

func (h *host) connect(address netip.Addr) (a attempt) {
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, _ string, _ syscall.RawConn) error {
		a.start = time.Now()
		return nil
	}}
	a.err = h.do(func() error {
		conn, err := dialer.Dial("tcp4", netip.AddrPortFrom(address, servicePort).String())
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := errors.Join(checkFirstTry(conn.(*net.TCPConn)), conn.SetDeadline(time.Now().Add(connectTimeout))); err != nil {
			return err
		}
		_, err = fmt.Fscanln(conn, &a.backend, &a.source)
		return err
	})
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

// keepConnecting opens a connection at every interval, whatever became of the last, until stop is called.
func (h *host) keepConnecting(t *testing.T, address netip.Addr) (stop func() []attempt) {
	var (
		mu       sync.Mutex
		attempts []attempt
		running  sync.WaitGroup
	)
	done := make(chan struct{})
	running.Go(func() {
		for ticks := time.Tick(connectInterval); ; {
			select {
			case <-done:
				return
			case <-ticks:
				running.Go(func() {
					a := h.connect(address)
					mu.Lock()
					defer mu.Unlock()
					attempts = append(attempts, a)
				})
			}
		}
	})
	stop = sync.OnceValue(func() []attempt {
		close(done)
		running.Wait()
		return attempts
	})
	t.Cleanup(func() { stop() })
	return stop
}
