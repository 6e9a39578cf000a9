package rack

import (
	"fmt"
	"net/netip"
	"slices"
)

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
	Used        Resources    `json:"used"`
	OtherUsage  Resources    `json:"otherUsage"`
	Instances   []Instance   `json:"instances"`
	Disks       []Disk       `json:"disks"`
	FloatingIPs []FloatingIP `json:"floatingIPs"`
	Groups      []Group      `json:"antiAffinityGroups"`
	Images      []Image      `json:"images"`
	Sleds       []Sled       `json:"sleds"`
	// Firewall holds the rules of the project's VPCs, by VPC name.
	Firewall map[string][]FirewallRule `json:"firewall"`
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
	Image        Image        `json:"image,omitzero"`
	SNAT         netip.Addr   `json:"snat,omitzero"`
	EphemeralIPs []netip.Addr `json:"ephemeralIPs"`
	FloatingIPs  []netip.Addr `json:"floatingIPs"`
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
	Lost        bool   `json:"lost"`
}

// State returns a copy of the rack's state. Its cost grows with the rack; [Rack.Instance] is cheap.
func (r *Rack) State() State {
	defer r.lock()()
	state := State{
		Quota: r.quota, Used: r.provisioned(), OtherUsage: r.otherUsage,
		Instances:   convert(r.instances.byName, (*instance).export),
		Disks:       convert(r.disks.byName, (*disk).export),
		FloatingIPs: convert(r.floatingIPs.byName, (*floatingIP).export),
		Groups:      convert(r.groups.byName, (*group).export),
		Images:      convert(r.images.byName, func(i *image) Image { return i.spec }),
		Sleds:       convert(r.sleds, func(s *sled) Sled { return s.Sled }),
		Firewall:    map[string][]FirewallRule{},
	}
	for _, v := range r.vpcs.byName {
		if v.project == r.project {
			state.Firewall[v.Name] = v.exportRules()
		}
	}
	return state
}

// Instance returns the instance with an ID, or with a name in the project.
func (r *Rack) Instance(nameOrID string) (Instance, bool) {
	defer r.lock()()
	inst, err := r.instances.find(r.project.ID, nameOrID)
	if err != nil {
		return Instance{}, false
	}
	return inst.export(), true
}

// Leftovers names all that was made through the API and is still there, and each firewall rule
// that was added, changed or removed. The rack is as empty as it began if there are none.
func (r *Rack) Leftovers() []string {
	defer r.lock()()
	found := slices.Concat(r.instances.madeByAPI(), r.disks.madeByAPI(), r.floatingIPs.madeByAPI(), r.groups.madeByAPI())
	for _, v := range r.vpcs.byName {
		for _, name := range v.changedRules() {
			found = append(found, fmt.Sprintf("firewall rule %s/%s", v.Name, name))
		}
	}
	return found
}

// Tampered names each API write that was aimed at something from the rack file or from an Add method,
// such as "instance_stop db-1".
func (r *Rack) Tampered() []string {
	defer r.lock()()
	return slices.Clone(r.tampered)
}

func convert[From, To any](items []From, f func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}
