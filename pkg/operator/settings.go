package operator

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/health"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/registration"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclass"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nomination"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// settings are the flags that the provider adds to Karpenter's.
type settings struct {
	version      bool
	bindAddress  string
	rack         oxide.Config
	launch       instance.Settings
	catalogue    instancetype.Settings
	nodeClass    nodeclass.Settings
	registration registration.Settings
	health       health.Settings
	collection   garbagecollection.Settings
	handover     corepatch.HandoverSettings
	nomination   nomination.Settings
}

func (s *settings) addFlags(fs *flag.FlagSet) {
	fs.BoolVar(&s.version, "version", false, "Print the version and exit.")
	fs.StringVar(&s.bindAddress, "bind-address", os.Getenv("BIND_ADDRESS"),
		"The IP address on which metrics and health probes are served. The default is BIND_ADDRESS, or else every interface.")
	config.RegisterFlags(fs)
	s.rack.AddFlags(fs)
	s.launch.AddFlags(fs)
	s.catalogue.AddFlags(fs)
	s.nodeClass.AddFlags(fs)
	s.registration.AddFlags(fs)
	s.health.AddFlags(fs)
	s.collection.AddFlags(fs)
	s.handover.AddFlags(fs)
	s.nomination.AddFlags(fs)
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
	return s, errors.Join(rackErr, core.Parse(fs), s.launch.Validate(), s.health.Validate(), s.handover.Validate(), s.nomination.Validate(), s.validateBindAddress())
}

func (s *settings) validateBindAddress() error {
	if s.bindAddress != "" && net.ParseIP(s.bindAddress) == nil {
		return fmt.Errorf("--bind-address or BIND_ADDRESS is %q, and must be an IP address without a port", s.bindAddress)
	}
	return nil
}

// knownFlags lets Karpenter, which parses the command line again for each context it makes, pass over our flags.
type knownFlags struct{}

func (knownFlags) AddFlags(fs *options.FlagSet)                  { new(settings).addFlags(fs.FlagSet) }
func (knownFlags) Parse(*options.FlagSet, ...string) error       { return nil }
func (knownFlags) ToContext(ctx context.Context) context.Context { return ctx }
