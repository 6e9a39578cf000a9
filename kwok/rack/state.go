package rack

import "net/netip"

// RunState is an instance's run_state.
type RunState string

// The states that a simulated instance can be in.
const (
	Creating  RunState = "creating"
	Starting  RunState = "starting"
	Running   RunState = "running"
	Stopping  RunState = "stopping"
	Stopped   RunState = "stopped"
	Rebooting RunState = "rebooting"
	Migrating RunState = "migrating"
	Failed    RunState = "failed"
)

// State is a copy of what the rack holds, in every project. Lists are sorted by name.
type State struct {
	Quota Resources `json:"quota"`
	// Used includes OtherUsage.
	Used            Resources        `json:"used"`
	OtherUsage      Resources        `json:"otherUsage"`
	Instances       []Instance       `json:"instances"`
	Disks           []Disk           `json:"disks"`
	FloatingIPs     []FloatingIP     `json:"floatingIPs"`
	ExternalSubnets []ExternalSubnet `json:"externalSubnets"`
	Switch          Switch           `json:"switch"`
	Groups          []Group          `json:"antiAffinityGroups"`
	Images          []Image          `json:"images"`
	Sleds           []Sled           `json:"sleds"`
	// Firewall holds the rules of the project's VPCs, by VPC name.
	Firewall  map[string][]FirewallRule `json:"firewall"`
	Snapshots []DiskSnapshot            `json:"snapshots"`
}

// Instance is an instance, with all that the API hides.
type Instance struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Project     string   `json:"project"`
	Hostname    string   `json:"hostname"`
	CPUs        int      `json:"cpus"`
	Memory      Bytes    `json:"memory"`
	State       RunState `json:"state"`
	// CPUPlatform and AutoRestart are as asked for, and may be empty.
	CPUPlatform string `json:"cpuPlatform"`
	AutoRestart string `json:"autoRestart"`
	JumboFrames bool   `json:"jumboFrames"`
	UserData    string `json:"userData"`
	// SSHKeys holds public keys.
	SSHKeys []string `json:"sshKeys"`
	// Sled is an index into [State.Sleds], or -1.
	Sled int `json:"sled"`
	// NICs begins with the primary interface, and Disks with the boot disk.
	NICs  []NIC  `json:"nics"`
	Disks []Disk `json:"disks"`
	// Image is what the boot disk was made from, if anything.
	Image           Image          `json:"image,omitzero"`
	SNAT            netip.Addr     `json:"snat,omitzero"`
	EphemeralIPs    []netip.Addr   `json:"ephemeralIPs"`
	FloatingIPs     []netip.Addr   `json:"floatingIPs"`
	ExternalSubnets []netip.Prefix `json:"externalSubnets"`
	// Groups holds the names of its anti-affinity groups.
	Groups []string `json:"antiAffinityGroups"`
	// BootID is new at every boot, and empty while the guest is down.
	BootID string `json:"bootID"`
	// Silent is set while its guest hangs or its sled is silent.
	Silent bool `json:"silent"`
	// NATLost is set once a refused delete has cut the running instance off from outside.
	NATLost bool `json:"natLost"`
	// Fixed is set on the rack file's fixed nodes, which have no user data.
	Fixed *FixedNode `json:"fixed,omitempty"`
}

// NIC is a network interface. An address that it lacks is the zero value.
type NIC struct {
	Name   string     `json:"name"`
	VPC    string     `json:"vpc"`
	Subnet string     `json:"subnet"`
	IPv4   netip.Addr `json:"ipv4,omitzero"`
	IPv6   netip.Addr `json:"ipv6,omitzero"`
}

// Disk is a disk.
type Disk struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Project     string `json:"project"`
	Size        Bytes  `json:"size"`
	// State is creating, detached or attached.
	State      string `json:"state"`
	InstanceID string `json:"instanceID"`
	Local      bool   `json:"local"`
	ImageID    string `json:"imageID"`
	SnapshotID string `json:"snapshotID"`
	// Lost is set on a local disk whose sled was expunged. The API does not show it.
	Lost bool `json:"lost"`
}

// DiskSnapshot is a snapshot. The disk that it was taken of may be gone.
type DiskSnapshot struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Project     string `json:"project"`
	Size        Bytes  `json:"size"`
	DiskID      string `json:"diskID"`
}

// FloatingIP is a floating IP.
type FloatingIP struct {
	ID          string     `json:"id"`
	Name        string     `json:"name"`
	Description string     `json:"description"`
	IP          netip.Addr `json:"ip"`
	Pool        string     `json:"pool"`
	InstanceID  string     `json:"instanceID"`
}

// ExternalSubnet is an external subnet.
type ExternalSubnet struct {
	ID          string       `json:"id"`
	Name        string       `json:"name"`
	Description string       `json:"description"`
	Subnet      netip.Prefix `json:"subnet"`
	Pool        string       `json:"pool"`
	InstanceID  string       `json:"instanceID"`
}

// Sled is a sled and what is placed on it.
type Sled struct {
	ID          string `json:"id"`
	Serial      string `json:"serial"`
	CPUPlatform string `json:"cpuPlatform"`
	CPUs        int    `json:"cpus"`
	Memory      Bytes  `json:"memory"`
	UsedCPUs    int    `json:"usedCPUs"`
	UsedMemory  Bytes  `json:"usedMemory"`
	Silent      bool   `json:"silent"`
	// Lost is set while it is off, and for good once it is expunged.
	Lost     bool `json:"lost"`
	Expunged bool `json:"expunged"`
}
