package rack

import (
	"fmt"
	"net/netip"
	"slices"
)

type nic struct {
	identity
	subnet  *subnet
	mac     string
	primary bool
	v4, v6  ipStack
}

// ipStack is a NIC's configuration for one IP version. Its IP is the zero value if the NIC lacks the version.
type ipStack struct {
	IP      netip.Addr     `json:"ip"`
	Transit []netip.Prefix `json:"transit_ips"`
}

type nicAttachment struct {
	Type   string      `json:"type" is:"required" oneof:"create default_ipv4 default_ipv6 default_dual_stack none"`
	Params []nicCreate `json:"params"`
}

type nicCreate struct {
	Name        string   `json:"name" is:"required name"`
	Description string   `json:"description" is:"required"`
	VPC         string   `json:"vpc_name" is:"required name"`
	Subnet      string   `json:"subnet_name" is:"required name"`
	IPConfig    ipConfig `json:"ip_config"`
}

type ipConfig struct {
	Type string `json:"type" is:"required" oneof:"v4 v6 dual_stack"`
	// Value has IP and Transit for a single stack, and V4 and V6 for both.
	Value struct {
		IP      ipAssignment   `json:"ip"`
		Transit []netip.Prefix `json:"transit_ips"`
		V4      stackCreate    `json:"v4"`
		V6      stackCreate    `json:"v6"`
	} `json:"value" is:"required"`
}

type stackCreate struct {
	IP      ipAssignment   `json:"ip" is:"required"`
	Transit []netip.Prefix `json:"transit_ips"`
}

type ipAssignment struct {
	Type  string     `json:"type" is:"required" oneof:"auto explicit"`
	Value netip.Addr `json:"value"`
}

// automatic asks for any address of the versions that kind names.
func automatic(kind string) ipConfig {
	config, auto := ipConfig{Type: kind}, ipAssignment{Type: "auto"}
	config.Value.IP, config.Value.V4.IP, config.Value.V6.IP = auto, auto, auto
	return config
}

// stacks returns what is asked of each version, or nil for one that is not wanted.
func (config ipConfig) stacks() (v4, v6 *stackCreate) {
	single := &stackCreate{config.Value.IP, config.Value.Transit}
	switch config.Type {
	case "":
		return automatic("dual_stack").stacks()
	case "v4":
		return single, nil
	case "v6":
		return nil, single
	default:
		return &config.Value.V4, &config.Value.V6
	}
}

func (nx *nexus) addNICs(inst *instance, attachment nicAttachment) error {
	wanted := attachment.Params
	switch attachment.Type {
	case "none":
		return nil
	case "create":
	default:
		kind := map[string]string{"default_ipv4": "v4", "default_ipv6": "v6"}[attachment.Type]
		wanted = []nicCreate{{Name: "net0", VPC: "default", Subnet: "default", IPConfig: automatic(kind)}}
	}
	if len(wanted) > maxNICs {
		return invalid("An instance may not have more than %d network interfaces", maxNICs)
	}
	if len(wanted) == 0 || slices.ContainsFunc(wanted, func(n nicCreate) bool { return n.VPC != wanted[0].VPC }) {
		return invalid("All interfaces must be in the same VPC")
	}
	for _, want := range wanted {
		if err := nx.addNIC(inst, want); err != nil {
			return err
		}
	}
	return nil
}

func (nx *nexus) addNIC(inst *instance, want nicCreate) error {
	s, err := nx.findSubnet(inst.project, want.VPC, want.Subnet)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(inst.nics, func(n *nic) bool { return n.subnet == s }) {
		return invalid("Each interface for an instance must be in a distinct VPC Subnet")
	}
	siblings := tableOf(inst.nics)
	siblings.kind = "network-interface"
	if err := siblings.checkFree(inst.ID, want.Name); err != nil {
		return err
	}
	n := &nic{
		identity: nx.newIdentity(inst.project, want.Name, want.Description), subnet: s, primary: len(inst.nics) == 0,
		mac: fmt.Sprintf("A8:40:25:F%X:%02X:%02X", nx.random.IntN(16), nx.random.IntN(256), nx.random.IntN(256)),
	}
	n.parent = inst.ID
	inst.nics = append(inst.nics, n)
	nx.nics.add(n)
	v4, v6 := want.IPConfig.stacks()
	if n.v4, err = s.assign(s.v4, v4); err != nil {
		return err
	}
	n.v6, err = s.assign(s.v6, v6)
	return err
}

func (s *subnet) assign(block *addressBlock, want *stackCreate) (ipStack, error) {
	if want == nil {
		return ipStack{}, nil
	}
	if want.IP.Type == "" || (want.IP.Type == "explicit") != want.IP.Value.IsValid() {
		return ipStack{}, missingField("ip")
	}
	ip, ok := block.take(want.IP.Value)
	switch {
	case ok:
		return ipStack{ip, append([]netip.Prefix{}, want.Transit...)}, nil
	case want.IP.Value.IsValid():
		return ipStack{}, invalid("The IP address '%s' is not available", want.IP.Value)
	default:
		return ipStack{}, invalid("No available IP%s addresses for interface in subnet '%s' with ID '%s'", versionOf(block.first), s.Name, s.ID)
	}
}

func (n *nic) releaseAddresses() {
	n.subnet.v4.release(n.v4.IP)
	n.subnet.v6.release(n.v6.IP)
}

type nicView struct {
	identity
	InstanceID string `json:"instance_id"`
	VPCID      string `json:"vpc_id"`
	SubnetID   string `json:"subnet_id"`
	MAC        string `json:"mac"`
	Primary    bool   `json:"primary"`
	Stack      struct {
		Type  string `json:"type"`
		Value any    `json:"value"`
	} `json:"ip_stack"`
}

func (n *nic) view() nicView {
	view := nicView{identity: n.identity, InstanceID: n.parent, VPCID: n.subnet.parent, SubnetID: n.subnet.ID, MAC: n.mac, Primary: n.primary}
	switch {
	case !n.v6.IP.IsValid():
		view.Stack.Type, view.Stack.Value = "v4", n.v4
	case !n.v4.IP.IsValid():
		view.Stack.Type, view.Stack.Value = "v6", n.v6
	default:
		view.Stack.Type, view.Stack.Value = "dual_stack", map[string]ipStack{"v4": n.v4, "v6": n.v6}
	}
	return view
}

func (n *nic) export() NIC { return NIC{n.Name, n.subnet.vpc.Name, n.subnet.Name, n.v4.IP, n.v6.IP} }

func listInstanceNICs(c *call) (any, error) {
	if !c.query.Has("instance") {
		return nil, malformed("unable to parse query string: missing field `instance`")
	}
	inst, err := inProject(c, &c.instances, "instance", c.query.Get("instance"))
	if err != nil {
		return nil, err
	}
	return list(c, tableOf(inst.nics), everything, (*nic).view)
}

func listSubnetNICs(c *call) (any, error) {
	s, err := c.subnet()
	if err != nil {
		return nil, err
	}
	return list(c, &c.nics, func(n *nic) bool { return n.subnet == s }, (*nic).view)
}
