package oxide

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAConnectionThatFallsSilentIsProbedEverySecond(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer listener.Close()
	transport, err := newTransport("")
	must(err)
	conn, err := transport.DialContext(t.Context(), "tcp", listener.Addr().String())
	must(err)
	defer conn.Close()
	socket, err := conn.(*net.TCPConn).File()
	must(err)
	defer socket.Close()
	for name, option := range map[string]int{"first": unix.TCP_KEEPIDLE, "next": unix.TCP_KEEPINTVL} {
		if seconds, err := unix.GetsockoptInt(int(socket.Fd()), unix.IPPROTO_TCP, option); err != nil || seconds != 1 {
			t.Errorf("the %s probe comes after %d s: %v", name, seconds, err)
		}
	}
}
