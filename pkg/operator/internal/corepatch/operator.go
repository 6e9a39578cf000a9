package corepatch

import (
	"context"
	"errors"
	"net"
	"strings"

	"k8s.io/client-go/rest"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpenter "sigs.k8s.io/karpenter/pkg/operator"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/undecodable"
)

// NewOperator is Karpenter's NewOperator, with three changes to its manager. Its servers listen on bindAddress, or on
// every interface if that is empty. Its cache drops managed fields, which every read would copy. And its client reads
// its own writes, and writes less.
//
// Karpenter fills in the manager's options itself and takes none from its caller (pkg/operator/operator.go). It does
// build the manager through the variable controllerruntime.NewManager, so we stand in for that during the call.
func NewOperator(bindAddress string) (context.Context, *karpenter.Operator, error) {
	newManager, patched := controllerruntime.NewManager, false
	defer func() { controllerruntime.NewManager = newManager }()
	controllerruntime.NewManager = func(config *rest.Config, opts manager.Options) (manager.Manager, error) {
		patched = true
		opts.Metrics.BindAddress = onHost(bindAddress, opts.Metrics.BindAddress)
		opts.HealthProbeBindAddress = onHost(bindAddress, opts.HealthProbeBindAddress)
		opts.Cache.DefaultTransform = cache.TransformStripManagedFields()
		opts.NewClient = func(config *rest.Config, opts client.Options) (client.Client, error) {
			cached, err := client.New(config, opts)
			return wrap(cached), err
		}
		config = rest.CopyConfig(config)
		config.Wrap(undecodable.Filter)
		return newManager(config, opts)
	}
	ctx, op := karpenter.NewOperator()
	if !patched {
		return nil, nil, errors.New("this version of Karpenter builds its manager in a way that the provider cannot adjust")
	}
	return ctx, op, nil
}

// onHost puts a host before the ":port" that Karpenter listens on.
func onHost(host, address string) string {
	return net.JoinHostPort(host, strings.TrimPrefix(address, ":"))
}

// wrap drops a patch before it could be remembered as written.
func wrap(cached client.Client) client.Client { return claimWriter{readOwnWrites(cached)} }
