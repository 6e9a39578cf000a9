package loadbalancer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Settings are the operator's choices.
type Settings struct {
	PrivateAddress     PrivateAddress
	DefaultAddressType servicespec.AddressType
	FirewallMode       servicespec.FirewallMode
	Borrowable         []string
	InternalPools      []string
	ReservedPorts      []string
	NodePortRange      string
	StopFailedHolders  bool
	Placeholders       placeholder.Settings
	Proxies            proxy.Settings
	GCGracePeriod      time.Duration
	GCReportOnly       bool
}

// PrivateAddress is where the holder's private IP is listed.
type PrivateAddress string

// The places.
const (
	Status    PrivateAddress = "Status"
	Companion PrivateAddress = "Companion"
)

func (p PrivateAddress) String() string { return string(p) }

// Type implements pflag.Value.
func (PrivateAddress) Type() string { return "place" }

// Set reads a place's name, in any case.
func (p *PrivateAddress) Set(text string) error {
	for _, known := range []PrivateAddress{Status, Companion} {
		if strings.EqualFold(text, string(known)) {
			*p = known
			return nil
		}
	}
	return fmt.Errorf("%q is not Status or Companion", text)
}

// DefaultSettings are those of the flags. Placeholders run the given image.
func DefaultSettings(image string) Settings {
	return Settings{
		PrivateAddress: Status, DefaultAddressType: servicespec.FloatingIPType,
		ReservedPorts: []string{
			"22", "2379-2380", "6443", "9345", "10257-10259", "10268", "50000-50001",
			"179", "4240", "4789/udp", "6081/udp", "8472/udp", "51820-51821/udp", "51871/udp",
		},
		NodePortRange: "30000-32767",
		Placeholders:  placeholder.Settings{Enabled: true, Image: image, Namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), metav1.NamespaceSystem)},
		Proxies:       proxy.Settings{Image: proxy.DefaultImage},
		GCGracePeriod: 5 * time.Minute,
	}
}

// AddFlags registers the settings, with their present values as defaults.
func (s *Settings) AddFlags(fs *pflag.FlagSet) {
	fs.Var(&s.PrivateAddress, "private-address",
		"Where the private IP of a floating IP's holder is listed for kube-proxy: Status (the Service's own) or Companion (a Service beside it, so that the status has one address).")
	fs.Var(&s.DefaultAddressType, "default-address-type",
		"The kind of address that a new Service gets unless it asks: FloatingIP or Routed. Services that have an address keep it.")
	fs.Var(&s.FirewallMode, "firewall-mode",
		"The most that is opened in the VPC's firewall for a Service: None, Frontend (its ports, on the holder) or All (also its node ports, within the VPC).")
	fs.StringSliceVar(&s.Borrowable, "borrowable-floating-ips", s.Borrowable,
		"Names of the existing floating IPs and external subnets that Services may borrow. Patterns such as ingress-* work.")
	fs.StringSliceVar(&s.InternalPools, "internal-ip-pools", s.InternalPools,
		"The IP pools of internal addresses. New addresses come from the first pool of each IP family.")
	fs.StringSliceVar(&s.ReservedPorts, "reserved-ports", s.ReservedPorts,
		"Ports that nodes serve themselves, and so no floating IP may have, beside 10250, 10256 and the node-port range. The default covers SSH, control planes and common CNIs.")
	fs.StringVar(&s.NodePortRange, "node-port-range", s.NodePortRange, "The API server's --service-node-port-range.")
	fs.BoolVar(&s.StopFailedHolders, "stop-failed-holders", s.StopFailedHolders,
		"Stop any Node's failed instance to free its floating IPs, and not only those that Karpenter may repair. It is started again afterwards.")
	fs.BoolVar(&s.Placeholders.Enabled, "port-placeholders", s.Placeholders.Enabled,
		"Run idle pods that make an autoscaler keep a node for each of the Services that share a port.")
	fs.StringVar(&s.Placeholders.Image, "placeholder-image", s.Placeholders.Image, "The image of placeholder pods, which is this program's own.")
	fs.StringSliceVar(&s.Placeholders.ImagePullSecrets, "placeholder-image-pull-secrets", s.Placeholders.ImagePullSecrets,
		"The Secrets with which placeholder pods pull their image.")
	fs.StringVar(&s.Placeholders.Namespace, "placeholder-namespace", s.Placeholders.Namespace,
		"The namespace of placeholder pods. POD_NAMESPACE sets the default.")
	s.Proxies.AddFlags(fs)
	fs.DurationVar(&s.GCGracePeriod, "gc-grace-period", s.GCGracePeriod,
		"How long an address or firewall rule must have been without its Service before it is collected.")
	fs.BoolVar(&s.GCReportOnly, "gc-report-only", s.GCReportOnly, "Report addresses and firewall rules whose Service is gone, but do not delete them.")
}

// Validate reports every mistake together.
func (s Settings) Validate() error {
	_, err := s.reservedPorts()
	errs := []error{err, s.Proxies.Validate()}
	for _, pattern := range s.Borrowable {
		if _, err := path.Match(pattern, ""); err != nil {
			errs = append(errs, fmt.Errorf("--borrowable-floating-ips: %q: %w", pattern, err))
		}
	}
	if s.Placeholders.Enabled && (s.Placeholders.Image == "" || s.Placeholders.Namespace == "") {
		errs = append(errs, errors.New("--port-placeholders needs --placeholder-image and --placeholder-namespace"))
	}
	if s.GCGracePeriod < 0 {
		errs = append(errs, errors.New("--gc-grace-period must not be negative"))
	}
	return errors.Join(errs...)
}

// The ports of the kubelet and of kube-proxy's health check.
var alwaysReserved = []string{"10250", "10256"}

func (s Settings) reservedPorts() (servicespec.PortRanges, error) {
	var ranges servicespec.PortRanges
	var errs []error
	for _, text := range slices.Concat(alwaysReserved, s.ReservedPorts) {
		r, err := servicespec.ParsePortRange(text)
		if err != nil {
			errs = append(errs, fmt.Errorf("--reserved-ports: %w", err))
		}
		ranges = append(ranges, r)
	}
	nodePorts, err := servicespec.ParsePortRange(s.NodePortRange)
	if err != nil {
		errs = append(errs, fmt.Errorf("--node-port-range: %w", err))
	}
	for _, nodePorts.Protocol = range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		ranges = append(ranges, nodePorts)
	}
	return ranges, errors.Join(errs...)
}
