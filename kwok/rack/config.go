package rack

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
)

// Config describes a rack as it begins, and is the format of a rack file. Start from [DefaultConfig].
type Config struct {
	Silo    string `yaml:"silo"`
	Project string `yaml:"project"`
	// APIVersion is the newest version that the rack accepts in the api-version header.
	APIVersion string `yaml:"apiVersion"`
	// Roles are those of [Rack.Token].
	Roles Roles     `yaml:"roles"`
	Quota Resources `yaml:"quota"`
	// OtherUsage is the part of the quota that other tenants of the silo hold.
	OtherUsage Resources   `yaml:"otherUsage"`
	Sleds      []SledGroup `yaml:"sleds"`
	Latency    Latency     `yaml:"latency"`
	// NodeLease is the duration of the guests' node leases.
	NodeLease time.Duration `yaml:"nodeLease"`
	// JumboFrames lets instances ask for jumbo frames.
	JumboFrames     bool                 `yaml:"jumboFrames"`
	Images          []Image              `yaml:"images"`
	Snapshots       []Snapshot           `yaml:"snapshots"`
	Subnets         []Subnet             `yaml:"subnets"`
	Pools           []Pool               `yaml:"pools"`
	SubnetPools     []SubnetPool         `yaml:"subnetPools"`
	SSHKeys         []SSHKey             `yaml:"sshKeys"`
	Groups          []Group              `yaml:"antiAffinityGroups"`
	FloatingIPs     []Address            `yaml:"floatingIPs"`
	ExternalSubnets []ExternalSubnetSpec `yaml:"externalSubnets"`
	FixedNodes      []FixedNode          `yaml:"fixedNodes"`
	// OpenPorts, such as 443 or 5000-5010/udp, each get a rule in every VPC that lets anyone in.
	OpenPorts []string `yaml:"openPorts"`
	// OtherSwitchEntries is what the rack's other tenants hold of the switch's tables.
	OtherSwitchEntries SwitchEntries `yaml:"otherSwitchEntries"`
	// Seed makes IDs, tokens and placement repeatable. Zero picks a random seed.
	Seed uint64 `yaml:"seed"`
}

// Resources is an amount of the three things that a quota limits.
type Resources struct {
	CPUs    int   `json:"cpus" yaml:"cpus"`
	Memory  Bytes `json:"memory" yaml:"memory"`
	Storage Bytes `json:"storage" yaml:"storage"`
}

// SledGroup is a number of equal sleds. Fields left zero mean one Milan sled of 128 vCPUs and 800 GiB.
type SledGroup struct {
	Count  int   `yaml:"count,omitempty"`
	CPUs   int   `yaml:"cpus,omitempty"`
	Memory Bytes `yaml:"memory,omitempty"`
	// CPUPlatform is amd_milan or amd_turin.
	CPUPlatform string `yaml:"cpuPlatform"`
	// Drives and DriveSize bound local disks. They default to 10 and 2 TiB.
	Drives    int   `yaml:"drives,omitempty"`
	DriveSize Bytes `yaml:"driveSize,omitempty"`
}

// Latency is how long the rack takes over things.
type Latency struct {
	// API is added to every request.
	API time.Duration `yaml:"api"`
	// DiskCreate is added to a request that creates disks.
	DiskCreate time.Duration `yaml:"diskCreate"`
	// Start is the time from starting to running, and Boot from there until the guest is up.
	Start time.Duration `yaml:"start"`
	Boot  time.Duration `yaml:"boot"`
	// Stop is the time from stopping to stopped.
	Stop time.Duration `yaml:"stop"`
	// SledTimeout is how long the rack waits for a sled that is lost or silent. Zero means a real rack's minute.
	SledTimeout time.Duration `yaml:"sledTimeout,omitempty"`
	// RestartCooldown is the least time between two auto-restarts of an instance, and RestartInterval how often one
	// is tried. Zero means a real rack's five minutes and one minute.
	RestartCooldown time.Duration `yaml:"restartCooldown,omitempty"`
	RestartInterval time.Duration `yaml:"restartInterval,omitempty"`
}

func (l Latency) withDefaults() Latency {
	l.SledTimeout = cmp.Or(l.SledTimeout, time.Minute)
	l.RestartCooldown = cmp.Or(l.RestartCooldown, 5*time.Minute)
	l.RestartInterval = cmp.Or(l.RestartInterval, time.Minute)
	return l
}

// Image is a boot image, and how a guest behaves that boots from it. Only Name is required.
type Image struct {
	ID   string `json:"id" yaml:"id,omitempty"`
	Name string `json:"name" yaml:"name"`
	// Scope is silo (the default) or project.
	Scope   string `json:"scope" yaml:"scope"`
	OS      string `json:"os" yaml:"os"`
	Version string `json:"version" yaml:"version"`
	Size    Bytes  `json:"size" yaml:"size,omitempty"`
	// Created defaults to a time that makes each image newer than those before it.
	Created time.Time `json:"created" yaml:"created,omitempty"`
	// MemoryLoss is memory that the guest loses beyond the usual overhead.
	MemoryLoss Bytes `json:"memoryLoss" yaml:"memoryLoss"`
	// StorageLoss is what the kubelet's file system lacks beyond the usual overhead.
	StorageLoss Bytes `json:"storageLoss,omitempty" yaml:"storageLoss,omitempty"`
	// HugePages is memory that the guest sets aside as pages of 2 MiB.
	HugePages Bytes `json:"hugePages,omitempty" yaml:"hugePages,omitempty"`
	// KubeletArgs are the image's own flags for the kubelet, with spaces between them. They win over the user data's.
	KubeletArgs string `json:"kubeletArgs,omitempty" yaml:"kubeletArgs,omitempty"`
	// NeverJoins makes guests boot without ever registering a Node.
	NeverJoins bool `json:"neverJoins" yaml:"neverJoins"`
	// KubeletVersion defaults to the control plane's version.
	KubeletVersion string `json:"kubeletVersion" yaml:"kubeletVersion"`
}

// Snapshot is a disk snapshot in the project. It counts against the storage quota.
type Snapshot struct {
	ID   string `yaml:"id,omitempty"`
	Name string `yaml:"name"`
	Size Bytes  `yaml:"size,omitempty"`
}

// Subnet is a VPC subnet. VPC defaults to "default", and a block left out is chosen by the rack.
type Subnet struct {
	ID   string `yaml:"id,omitempty"`
	VPC  string `yaml:"vpc"`
	Name string `yaml:"name"`
	IPv4 string `yaml:"ipv4"`
	IPv6 string `yaml:"ipv6"`
}

// Pool is a pool of external addresses that is linked to the silo.
type Pool struct {
	ID   string `yaml:"id,omitempty"`
	Name string `yaml:"name"`
	// CIDR holds the pool's addresses. If left out, the rack chooses a block of IPVersion, v4 (the default) or v6.
	CIDR      string `yaml:"cidr"`
	IPVersion string `yaml:"ipVersion"`
	// Size, if set, limits how many of the addresses can be in use.
	Size    int  `yaml:"size,omitempty"`
	Default bool `yaml:"default"`
}

// SubnetPool is a pool of external subnets that is linked to the silo. Only Name is required.
type SubnetPool struct {
	ID   string `yaml:"id,omitempty"`
	Name string `yaml:"name"`
	// CIDR holds the pool's addresses. If left out, the rack chooses a block of IPVersion, v4 or v6. With neither, the
	// pool is IPv4. It then has an IPv6 twin, Name-v6, if the rack has an IPv6 [Pool] and no IPv6 subnet pool.
	CIDR      string `yaml:"cidr"`
	IPVersion string `yaml:"ipVersion"`
	// MinPrefixLength and MaxPrefixLength bound the subnets. They default to the whole block and to one address.
	MinPrefixLength int  `yaml:"minPrefixLength,omitempty"`
	MaxPrefixLength int  `yaml:"maxPrefixLength,omitempty"`
	Default         bool `yaml:"default"`
}

// SSHKey is a public key of the token's user.
type SSHKey struct {
	ID        string `yaml:"id,omitempty"`
	Name      string `yaml:"name"`
	PublicKey string `yaml:"publicKey"`
}

// Group is an anti-affinity group.
type Group struct {
	ID          string `json:"id" yaml:"id,omitempty"`
	Name        string `json:"name" yaml:"name"`
	Description string `json:"description" yaml:"description"`
	// Policy is allow (the default) or fail.
	Policy string `json:"policy" yaml:"policy"`
	// Members holds instance IDs in a [State].
	Members []string `json:"members" yaml:"-"`
}

// Address asks for a floating IP. Only Name is required.
type Address struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	IP          string `yaml:"ip"`
	Pool        string `yaml:"pool"`
	// Instance is the name or ID of the instance that holds it.
	Instance string `yaml:"instance"`
}

// ExternalSubnetSpec asks for an external subnet. Only Name is required.
type ExternalSubnetSpec struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	// Subnet is a CIDR block. If left out, it is PrefixLength bits (one address) of Pool (the default for IPv4).
	Subnet       string `yaml:"subnet"`
	Pool         string `yaml:"pool"`
	PrefixLength int    `yaml:"prefixLength,omitempty"`
	// Instance is the name or ID of the instance that holds it.
	Instance string `yaml:"instance"`
}

// FixedNode is a node that the cluster has whatever Karpenter does, such as a control plane.
type FixedNode struct {
	Name string `json:"name" yaml:"name"`
	// Count above one gives nodes called name-1, name-2 and so on.
	Count int `json:"count" yaml:"count,omitempty"`
	// CPUs, Memory and BootDisk default to 4, 16 GiB and 40 GiB.
	CPUs     int   `json:"cpus" yaml:"cpus,omitempty"`
	Memory   Bytes `json:"memory" yaml:"memory,omitempty"`
	BootDisk Bytes `json:"bootDisk" yaml:"bootDisk,omitempty"`
	// Subnet is "name" or "vpc/name", and defaults to the first subnet.
	Subnet string            `json:"subnet" yaml:"subnet"`
	Labels map[string]string `json:"labels" yaml:"labels"`
	Taints []Taint           `json:"taints" yaml:"taints"`
	// DualStack adds IPv6 to its interface.
	DualStack bool `json:"dualStack,omitempty" yaml:"dualStack,omitempty"`
}

// Taint is a taint of a fixed node.
type Taint struct {
	Key    string `json:"key" yaml:"key"`
	Value  string `json:"value" yaml:"value"`
	Effect string `json:"effect" yaml:"effect"`
}

// DefaultConfig returns the rack that an empty rack file describes.
func DefaultConfig() Config {
	return Config{
		Silo:        "sim",
		Project:     "demo",
		APIVersion:  "2026060800.0.0",
		Roles:       Roles{Silo: Viewer, Project: Collaborator},
		Quota:       Resources{CPUs: 1024, Memory: 8 * TiB, Storage: 100 * TiB},
		Sleds:       []SledGroup{{Count: 16, CPUs: 128, Memory: 800 * GiB}},
		Latency:     Latency{}.withDefaults(),
		NodeLease:   40 * time.Second,
		Images:      []Image{{Name: "ubuntu-k8s", OS: "ubuntu", Version: "24.04"}},
		Subnets:     []Subnet{{VPC: "default", Name: "default", IPv4: "172.30.0.0/19"}},
		Pools:       []Pool{{Name: "default", CIDR: "198.18.0.0/20", Default: true}},
		SubnetPools: []SubnetPool{{Name: "default", Default: true}},
	}
}

// LoadConfig reads and checks a rack file. A key that is left out keeps its default; a list replaces the default list.
func LoadConfig(path string) (Config, error) {
	cfg := DefaultConfig()
	if err := yamlfile.Load(path, &cfg); err != nil {
		return Config{}, err
	}
	if err := cfg.Validate(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// Bytes is a size, written in files as a Kubernetes quantity such as 40Gi.
type Bytes int64

// Units of size.
const (
	MiB Bytes = 1 << 20
	GiB Bytes = 1 << 30
	TiB Bytes = 1 << 40
)

func (b Bytes) String() string { return resource.NewQuantity(int64(b), resource.BinarySI).String() }

// MarshalYAML writes the size as a quantity.
func (b Bytes) MarshalYAML() (any, error) { return b.String(), nil }

// UnmarshalYAML reads a quantity. It refuses one under 1 MiB, which is a forgotten or mistyped unit.
func (b *Bytes) UnmarshalYAML(node *yaml.Node) error {
	q, err := yamldoc.ParseQuantity(node.Value)
	if errors.Is(err, yamldoc.ErrHugeQuantity) {
		return yamlfile.Errorf(node, "%.40q is not a size: %v", node.Value, err)
	}
	if err != nil || (!q.IsZero() && q.CmpInt64(int64(MiB)) < 0) || q.CmpInt64(math.MaxInt64/4) > 0 {
		return yamlfile.Errorf(node, "%q is not a size: write one such as 512Mi, 800Gi or 8Ti", node.Value)
	}
	*b = Bytes(q.Value())
	return nil
}
