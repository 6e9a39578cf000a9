//go:build !linux

package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
)

var errNotLinux = errors.New("real guests need Linux")

// Isolate fails, as real guests need Linux.
func Isolate() error { return errNotLinux }

func (*Cluster) startNetwork() (netip.Addr, http.Handler, error) {
	return netip.Addr{}, nil, errNotLinux
}

func (*Cluster) startRealGuests(context.Context) error { return errNotLinux }
