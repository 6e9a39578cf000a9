package operator

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/health"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/join"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclass"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// typesPerClaim is how many of the cheapest fitting types a NodeClaim lists. Every write of a claim carries
// the list, and a launch takes the first that has room. It is above the 50 that minValues can ask for.
const typesPerClaim = 60

// settings are the flags that the provider adds to Karpenter's.
type settings struct {
	version     bool
	bindAddress string
	rack        oxide.Config
	provider    cloudprovider.Settings
	catalogue   instancetype.Settings
	nodeClass   nodeclass.Settings
	join        join.Settings
	health      health.Settings
	collection  garbagecollection.Settings
}

func (s *settings) addFlags(fs *flag.FlagSet) {
	fs.BoolVar(&s.version, "version", false, "Print the version and exit.")
	fs.StringVar(&s.bindAddress, "bind-address", os.Getenv("BIND_ADDRESS"),
		"The IP address on which metrics and health probes are served. The default is BIND_ADDRESS, or else every interface.")
	config.RegisterFlags(fs)
	s.rack.AddFlags(fs)
	s.provider.AddFlags(fs)
	s.catalogue.AddFlags(fs)
	s.nodeClass.AddFlags(fs)
	s.join.AddFlags(fs)
	s.health.AddFlags(fs)
	s.collection.AddFlags(fs)
}

// parse checks Karpenter's flags along with ours, because Karpenter answers a mistake with a panic.
func parse(args []string) (*settings, error) {
	rack, rackErr := oxide.ConfigFromEnv()
	s, core := &settings{rack: rack}, &options.Options{}
	fs := &options.FlagSet{FlagSet: flag.NewFlagSet(program, flag.ContinueOnError)}
	fs.SetOutput(io.Discard)
	core.AddFlags(fs)
	s.addFlags(fs.FlagSet)
	if err := fs.Parse(args); errors.Is(err, flag.ErrHelp) {
		fmt.Printf("Usage of %s:\n", program)
		fs.SetOutput(os.Stdout)
		fs.PrintDefaults()
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w; see --help", err)
	}
	if fs.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see --help", fs.Arg(0))
	}
	if s.version {
		return s, nil
	}
	return s, errors.Join(rackErr, core.Parse(fs), s.provider.Validate(), s.validateBindAddress())
}

func (s *settings) validateBindAddress() error {
	if s.bindAddress != "" && net.ParseIP(s.bindAddress) == nil {
		return fmt.Errorf("--bind-address or BIND_ADDRESS is %q, and must be an IP address without a port", s.bindAddress)
	}
	return nil
}

// setKarpenterDefaults turns on the gates that a full rack needs to roll and repair. --feature-gates still wins.
func setKarpenterDefaults() {
	scheduling.MaxInstanceTypes = typesPerClaim
	for _, gate := range []*options.FeatureGate{
		&options.NodeRepairFeatureGate, &options.TerminateFirstDriftFeatureGate, &options.TerminateFirstRepairFeatureGate,
	} {
		listed := slices.Index(options.KarpenterFeatureGates, *gate)
		gate.Default = true
		options.KarpenterFeatureGates[listed] = *gate
	}
}

// knownFlags lets Karpenter, which parses the command line again for each context it makes, pass over our flags.
type knownFlags struct{}

func (knownFlags) AddFlags(fs *options.FlagSet)                  { new(settings).addFlags(fs.FlagSet) }
func (knownFlags) Parse(*options.FlagSet, ...string) error       { return nil }
func (knownFlags) ToContext(ctx context.Context) context.Context { return ctx }
