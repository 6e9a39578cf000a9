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

func (realSimulation) startNetwork() (netip.Addr, http.Handler, error) {
	return netip.Addr{}, nil, errNotLinux
}

func (realSimulation) startGuests(context.Context) error { return errNotLinux }
