// Package ccm is the cloud controller manager: its flags, its wiring, and Kubernetes' cloud provider interfaces.
//
// It replaces Oxide's own on a running cluster, and can be replaced by it again. So it is built on the same library
// (k8s.io/cloud-provider), and keeps that program's name, Lease, provider IDs and names of addresses.
package ccm

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	_ "k8s.io/component-base/logs/json/register"          // for --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // for the metrics of queues and API requests
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	programName  = "oxide-cloud-controller-manager"
	providerName = "oxide"
)

// settings are ours, beside the flags that every cloud controller manager has.
type settings struct {
	version      string
	oxide        oxide.Config
	loadBalancer loadbalancer.Settings
}

// Main runs the program and returns its exit code.
func Main(version string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if len(os.Args) == 2 && os.Args[1] == placeholder.Argument {
		<-ctx.Done()
		return 0
	}
	command, err := newCommand(ctx, version)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return cli.Run(command)
}

func newCommand(ctx context.Context, version string) (*cobra.Command, error) {
	stock, err := stockOptions()
	if err != nil {
		return nil, err
	}
	s := &settings{version: version, loadBalancer: loadbalancer.DefaultSettings("karpenter-provider-oxide:" + version)}
	if s.oxide, err = oxide.ConfigFromEnv(); err != nil {
		return nil, err
	}
	start := func(completed *config.CompletedConfig) cloudprovider.Interface {
		c, err := newCloud(ctx, s, completed)
		if err != nil {
			// The library takes no error from here.
			klog.ErrorS(err, "Cannot start")
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
		return c
	}
	command := app.NewCloudControllerManagerCommand(stock, start, controllers(), names.CCMControllerAliases(), s.flags(), ctx.Done())
	command.Use = programName
	command.Long = "Initialises Nodes and serves LoadBalancer Services on an Oxide rack.\n" +
		"It reads OXIDE_HOST, OXIDE_TOKEN or OXIDE_TOKEN_FILE, and OXIDE_PROJECT."
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		// The library would print its own version.
		if command.Flags().Changed("version") {
			_, err := fmt.Fprintln(command.OutOrStdout(), programName, version)
			return err
		}
		if name := stock.KubeCloudShared.CloudProvider.Name; name != providerName {
			return fmt.Errorf("--cloud-provider is %q, and this program has only %q", name, providerName)
		}
		if err := s.loadBalancer.Validate(); err != nil {
			return err
		}
		return run(command, args)
	}
	return command, nil
}

// stockOptions raises the library's defaults of 1 worker and 20 requests a second, which hold up a scale-up.
func stockOptions() (*options.CloudControllerManagerOptions, error) {
	stock, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	stock.KubeCloudShared.CloudProvider.Name = providerName
	stock.Generic.ClientConnection.QPS, stock.Generic.ClientConnection.Burst = 200, 400
	stock.NodeController.ConcurrentNodeSyncs = 16
	stock.ServiceController.ConcurrentServiceSyncs = 16
	return stock, nil
}

func (s *settings) flags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	client := flag.NewFlagSet("", flag.ContinueOnError)
	s.oxide.AddFlags(client)
	sets.FlagSet("oxide").AddGoFlagSet(client)
	s.loadBalancer.AddFlags(sets.FlagSet("load balancer"))
	return sets
}
