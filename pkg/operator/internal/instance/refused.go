package instance

import (
	"context"
	"errors"
	"net/http"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// refused turns an error that trying again would only repeat into a refusal, and backs off from just what it rules out.
// Any other error is returned as it is.
func (l *Launcher) refused(ctx context.Context, template *launchtemplate.Template, size launchtemplate.Size, err error) error {
	cause, demand, final := blame(template, size, err)
	if !final {
		return err
	}
	if cause == capacity.Quota {
		l.Quota.Refresh(ctx, 0)
	}
	refusal := capacity.Refuse(cause, err.Error())
	l.Unavailable.MarkUnavailable(demand, refusal)
	return refusal
}

func blame(template *launchtemplate.Template, size launchtemplate.Size, err error) (cause capacity.Cause, demand capacity.Demand, final bool) {
	everySize := capacity.Demand{Template: template.Version}
	if errors.Is(err, errGroupFull) {
		return capacity.GroupFull, capacity.Demand{Groups: template.Spread.Key()}, true
	}
	failure, fromRack := errors.AsType[*oxide.Error](err)
	if !fromRack {
		return "", demand, false
	}
	switch failure.Class {
	case oxide.Quota:
		return capacity.Quota, capacity.Demand{CPUs: size.CPUs, Memory: size.Memory, Template: template.Version}, true
	case oxide.NoSled:
		return capacity.NoSled, template.SledDemand(size), true
	case oxide.GroupFull:
		return capacity.GroupFull, capacity.Demand{Groups: template.Spread.Key(), Template: template.Version}, true
	case oxide.NoStorage:
		return capacity.NoStorage, everySize, true
	case oxide.PoolEmpty:
		return capacity.PoolEmpty, everySize, true
	case oxide.Missing:
		return capacity.Rejected, everySize, true
	}
	// A start is also refused for the instance's state, which passes.
	invalid := failure.Status == http.StatusBadRequest && failure.Operation == "instance_create"
	everySize.Platform = size.Platform
	return capacity.Rejected, everySize, invalid
}
