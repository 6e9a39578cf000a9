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
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: c.Rack, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	c.closeOnStop(server)
	c.RackURL = "http://" + listener.Addr().String()
	c.TokenFile = c.statePath("oxide-token")
	return c.writeState("oxide-token", []byte(c.Rack.Token()+"\n"))
}

func (c *Cluster) startGuests(ctx context.Context) error {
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
