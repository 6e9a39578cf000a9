package cluster

import (
	"context"
	"net/http"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// simulation starts a cluster's rack and its guests.
type simulation struct{ *Cluster }

func (c simulation) startRack(context.Context) (err error) {
	if !c.options.has(Rack) {
		return nil
	}
	if other := c.options.Beside; other != nil {
		c.Rack, c.RackURL, c.TokenFile = other.Rack, other.RackURL, other.TokenFile
		return nil
	}
	if c.Rack, err = rack.New(*c.options.Rack, clock.RealClock{}); err != nil {
		return err
	}
	address, handler := loopback, http.Handler(c.Rack)
	if c.options.RealGuests != nil {
		if address, handler, err = realSimulation(c).startNetwork(); err != nil {
			return err
		}
	}
	if c.RackURL, err = c.work.serve(address.String()+":0", handler); err != nil {
		return err
	}
	c.TokenFile = c.work.statePath("oxide-token")
	return c.work.writeState("oxide-token", []byte(c.Rack.Token()+"\n"))
}

func (c simulation) startGuests(ctx context.Context) error {
	if c.options.RealGuests != nil {
		return realSimulation(c).startGuests(ctx)
	}
	log, err := c.work.createLog("guests")
	if err != nil {
		return err
	}
	stop, err := guest.Start(ctx, guest.Options{
		Rack: c.Rack, Cluster: c.Config, Log: log, AgentToken: c.options.AgentToken, AnyJoin: c.options.AnyJoin,
	})
	if err != nil {
		return err
	}
	c.work.onStop(stop)
	return nil
}
