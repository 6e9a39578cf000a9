package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

func run(s *settings, version string) error {
	rack, rackErr := oxide.New(s.rack, oxide.WithUserAgent(program+"/"+version), oxide.WithMetrics(metrics.Registry))
	catalogue, catalogueErr := instancetype.Load(s.catalogue)
	if err := errors.Join(rackErr, catalogueErr); err != nil {
		return err
	}
	// Karpenter's logger does not exist yet.
	early := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
	if err := rack.Check(logr.NewContext(context.Background(), early)); err != nil {
		return err
	}
	if _, err := config.GetConfig(); err != nil {
		return fmt.Errorf("finding the cluster; run inside one or set KUBECONFIG or --kubeconfig: %w", err)
	}

	options.Injectables = append(options.Injectables, knownFlags{})
	ctx, op, err := corepatch.NewOperator(s.bindAddress)
	if err != nil {
		return err
	}
	// Ending the context releases the leader's lease, so that the standby takes over at once.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := wire(ctx, op, s, rack, catalogue); err != nil {
		return err
	}
	return op.Manager.Start(ctx)
}
