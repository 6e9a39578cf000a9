package cluster

import (
	"fmt"
	"net"
	"net/netip"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// FreePort returns a TCP port for another process to listen on.
func FreePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("finding a free port: %w", err)
	}
	defer listener.Close()
	// A connection closed from this side leaves the port in TIME_WAIT: the kernel then gives it to
	// nobody else for a minute, but a listener that asks for it by number gets it.
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, fmt.Errorf("reserving a port: %w", err)
	}
	defer dialled.Close()
	accepted, err := listener.Accept()
	if err != nil {
		return 0, fmt.Errorf("reserving a port: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).Port, accepted.Close()
}
