package cluster

import (
	"context"
	"net"
	"net/http"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func (c *Cluster) startRack(context.Context) (err error) {
	if !c.options.has(Rack) {
		return nil
	}
	if c.Rack, err = rack.New(*c.options.Rack, clock.RealClock{}); err != nil {
		return err
	}
	address, handler := loopback, http.Handler(c.Rack)
	if c.options.RealGuests != nil {
		if address, handler, err = c.startNetwork(); err != nil {
			return err
		}
	}
	if c.RackURL, err = c.serve(address.String()+":0", handler); err != nil {
		return err
	}
	c.TokenFile = c.statePath("oxide-token")
	return c.writeState("oxide-token", []byte(c.Rack.Token()+"\n"))
}

// serve returns the URL of a server that lasts until [Cluster.Stop].
func (c *Cluster) serve(address string, handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	c.closeOnStop(server)
	return "http://" + listener.Addr().String(), nil
}

func (c *Cluster) startGuests(ctx context.Context) error {
	if c.options.RealGuests != nil {
		return c.startRealGuests(ctx)
	}
	log, err := c.createLog("guests")
	if err != nil {
		return err
	}
	stop, err := guest.Start(ctx, guest.Options{
		Rack: c.Rack, Cluster: c.Config, Log: log, AgentToken: c.options.AgentToken, AnyJoin: c.options.AnyJoin,
	})
	if err != nil {
		return err
	}
	c.onStop(stop)
	return nil
}
