package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const restartDelay = 2 * time.Second

const insideOnly = `[ /proc/self/ns/net -ef %[1]s ] || { echo "First enter the simulator's network: sudo nsenter --net=%[1]s bash" >&2; return 1; }
`

var optionalParts = map[string]cluster.Part{"karpenter": cluster.Provider, "ccm": cluster.CCM, "crds": cluster.CRDs}

const controlPlaneRole = "node-role.kubernetes.io/control-plane"

// controlPlane gives the charts' pods a node that Karpenter does not manage. It takes no workload and no address.
var controlPlane = rack.FixedNode{
	Name:   "control-plane",
	Labels: map[string]string{controlPlaneRole: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""},
	Taints: []rack.Taint{{Key: controlPlaneRole, Effect: "NoSchedule"}},
}

type upFlags struct {
	options          cluster.Options
	real             cluster.RealGuests
	rackFile, guests string
	without          []string
}

func newUpCommand() *cobra.Command {
	var f upFlags
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster, a rack, the provider and the CCM until interrupted",
		Long: "Run a cluster, a rack, the provider and the CCM until interrupted.\n\n" +
			"Once all is ready, DIR/env holds export lines for KUBECONFIG, OXIDE_HOST, OXIDE_TOKEN and OXIDE_PROJECT.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := f.resolve(cmd.Context())
			if err != nil {
				return err
			}
			if options.RealGuests != nil {
				if err := cluster.Isolate(); err != nil {
					return fmt.Errorf("--guests real: %w", err)
				}
			}
			if err := up(cmd.Context(), cmd.OutOrStdout(), options); cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.options.Dir, "dir", "", "directory for env, the kubeconfig and logs (default: a temporary one)")
	flags.StringVar(&f.rackFile, "rack", "", "rack file")
	flags.StringSliceVar(&f.without, "without", nil, "what to leave out, to run or install it yourself: karpenter, ccm, crds")
	flags.StringArrayVar(&f.options.Provider.Args, "provider-arg", nil, "an argument for the provider; may be repeated")
	flags.StringArrayVar(&f.options.CCM.Args, "ccm-arg", nil, "an argument for the CCM, such as --firewall-mode=Frontend; may be repeated")
	flags.StringVar(&f.guests, "guests", "simulated", "simulated, or real for nodes that run containers and carry packets (Linux, root)")
	flags.StringVar(&f.real.Image, "node-image", "", "what real guests boot (default: .cache/node-image, which make node-image fills)")
	flags.StringVar(&f.real.ProxyMode, "proxy-mode", "", "the mode of real guests' kube-proxy: iptables (the default) or nftables")
	return cmd
}

func (f upFlags) resolve(ctx context.Context) (cluster.Options, error) {
	options := f.options
	for _, name := range f.without {
		if optionalParts[name] == 0 {
			return options, fmt.Errorf("--without takes karpenter, ccm and crds, not %q", name)
		}
		options.Without |= optionalParts[name]
	}
	switch {
	case f.guests != "simulated" && f.guests != "real":
		return options, fmt.Errorf("--guests takes simulated or real, not %q", f.guests)
	case f.guests != "real" && f.real != cluster.RealGuests{}:
		return options, errors.New("--node-image and --proxy-mode need --guests real")
	case !slices.Contains([]string{"", "iptables", "nftables"}, f.real.ProxyMode):
		return options, fmt.Errorf("--proxy-mode takes iptables or nftables, not %q", f.real.ProxyMode)
	case len(options.Provider.Args) > 0 && options.Without&(cluster.Provider|cluster.CRDs) != 0:
		return options, errors.New("--provider-arg has no effect, since --without leaves the provider out")
	case len(options.CCM.Args) > 0 && options.Without&cluster.CCM != 0:
		return options, errors.New("--ccm-arg has no effect, since --without leaves the CCM out")
	case f.guests == "real":
		options.RealGuests = &f.real
	}
	config, err := loadRack(ctx, f.rackFile)
	if f.rackFile == "" && options.RealGuests == nil {
		config.FixedNodes = []rack.FixedNode{controlPlane}
	}
	options.Rack = &config
	return options, err
}

func up(ctx context.Context, out io.Writer, options cluster.Options) error {
	fmt.Fprintln(out, "Starting...")
	began := time.Now()
	c, err := cluster.Start(ctx, options)
	if err != nil {
		return err
	}
	defer c.Stop()

	lines, err := exportLines(c.Env())
	if err != nil {
		return err
	}
	envFile, enter := filepath.Join(c.Dir, cluster.EnvFile), ""
	if c.Real != nil {
		enter = "  sudo nsenter --net=" + c.Real.Net() + " bash\n"
		// Anywhere else, the addresses that follow would lead to the machine's own network.
		lines = fmt.Sprintf(insideOnly, c.Real.Net()) + lines
	}
	if err := renameio.WriteFile(envFile, []byte(lines), 0o600); err != nil {
		return err
	}
	defer os.Remove(envFile)
	fmt.Fprintf(out, "Ready after %.0f s. In another shell:\n\n%s  . %s\n\nLogs are in %s. Ctrl-C stops everything.\n",
		time.Since(began).Seconds(), enter, envFile, c.Dir)
	return supervise(ctx, out, c)
}

// supervise restarts the provider and the CCM, as their Deployments would. The loss of anything else is final.
func supervise(ctx context.Context, out io.Writer, c *cluster.Cluster) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case process := <-c.Crashes():
			if process != c.Provider && process != c.CCM {
				return process.Err()
			}
			fmt.Fprintf(out, "%v\nStarting it again.\n", process.Err())
			time.Sleep(restartDelay)
			if err := process.Restart(); err != nil {
				return err
			}
		}
	}
}
