package capture

import (
	"io"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// File is a rack file of oxide-sim. A list that is empty is written all the same, or the simulator would use its default.
type File struct {
	Silo            string           `json:"silo"`
	Project         string           `json:"project"`
	Quota           resources        `json:"quota"`
	OtherUsage      resources        `json:"otherUsage"`
	Sleds           []sleds          `json:"sleds,omitempty"`
	Images          []image          `json:"images"`
	Snapshots       []snapshot       `json:"snapshots,omitempty"`
	Subnets         []subnet         `json:"subnets"`
	Pools           []pool           `json:"pools"`
	SubnetPools     []pool           `json:"subnetPools"`
	SSHKeys         []named          `json:"sshKeys,omitempty"`
	Groups          []group          `json:"antiAffinityGroups,omitempty"`
	FloatingIPs     []address        `json:"floatingIPs,omitempty"`
	ExternalSubnets []externalSubnet `json:"externalSubnets,omitempty"`
	FixedNodes      []fixedNode      `json:"fixedNodes,omitempty"`

	// Notes say what the rack would not tell, and what stands in for it.
	Notes []string `json:"-"`
}

type resources struct {
	CPUs    int64  `json:"cpus"`
	Memory  string `json:"memory"`
	Storage string `json:"storage"`
}

type sleds struct {
	Count  int    `json:"count"`
	CPUs   int64  `json:"cpus"`
	Memory string `json:"memory"`
}

type named struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type image struct {
	named
	Scope   string    `json:"scope"`
	OS      string    `json:"os"`
	Version string    `json:"version"`
	Size    string    `json:"size"`
	Created time.Time `json:"created"`
}

type snapshot struct {
	named
	Size string `json:"size"`
}

type subnet struct {
	named
	VPC  string `json:"vpc"`
	IPv4 string `json:"ipv4"`
	IPv6 string `json:"ipv6"`
}

type pool struct {
	named
	CIDR      string `json:"cidr,omitempty"`
	IPVersion string `json:"ipVersion"`
	Default   bool   `json:"default"`
}

type group struct {
	named
	Policy string `json:"policy"`
}

type address struct {
	Name string `json:"name"`
	IP   string `json:"ip,omitempty"`
	Pool string `json:"pool,omitempty"`
}

type externalSubnet struct {
	Name         string `json:"name"`
	Subnet       string `json:"subnet,omitempty"`
	Pool         string `json:"pool,omitempty"`
	PrefixLength int    `json:"prefixLength,omitempty"`
}

type fixedNode struct {
	Name     string            `json:"name"`
	CPUs     int64             `json:"cpus"`
	Memory   string            `json:"memory"`
	BootDisk string            `json:"bootDisk,omitempty"`
	Subnet   string            `json:"subnet,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Taints   []taint           `json:"taints,omitempty"`
}

type taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// size rounds up to whole MiB, the least that a rack file takes.
func size(bytes int64) string {
	const mib = 1 << 20
	return resource.NewQuantity((bytes+mib-1)/mib*mib, resource.BinarySI).String()
}

// Write prints the file. The simulator reads both formats; only YAML has room for the notes.
func (f File) Write(w io.Writer, format output.Format) error {
	if format != output.JSON {
		output.Comment(w, f.Notes...)
	}
	return format.Encode(w, f)
}
