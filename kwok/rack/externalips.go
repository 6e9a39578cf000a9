package rack

import (
	"net/netip"
	"slices"
)

type externalIPCreate struct {
	Type       string       `json:"type" is:"required" oneof:"ephemeral floating"`
	Selector   poolSelector `json:"pool_selector"`
	FloatingIP string       `json:"floating_ip"`
}

// addExternalIPs also takes the SNAT slice that every instance with IPv4 has, whatever else it has.
func (nx *nexus) addExternalIPs(inst *instance, wanted []externalIPCreate) error {
	if inst.hasIPVersion("v4") {
		p, err := nx.selectPool(poolSelector{Version: "v4"})
		if err != nil {
			return err
		}
		if inst.snat, err = p.allocateSNAT(); err != nil {
			return err
		}
	}
	for _, want := range wanted {
		add := nx.addEphemeralIP
		if want.Type == "floating" {
			add = nx.addFloatingIP
		}
		if err := add(inst, want); err != nil {
			return err
		}
	}
	return nil
}

func (nx *nexus) addEphemeralIP(inst *instance, want externalIPCreate) error {
	p, err := nx.selectPool(want.Selector)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(inst.ephemeral, func(e externalIP) bool { return e.pool.version() == p.version() }) {
		return invalid("An instance may not have more than one ephemeral IP address per IP version")
	}
	if err := inst.checkIPVersion("ephemeral", p.version()); err != nil {
		return err
	}
	address, err := p.allocate()
	if err != nil {
		return err
	}
	inst.ephemeral = append(inst.ephemeral, address)
	return nil
}

func (nx *nexus) addFloatingIP(inst *instance, want externalIPCreate) error {
	f, err := nx.floatingIPs.find(inst.parent, want.FloatingIP)
	if err != nil {
		return err
	}
	return f.attach(inst)
}

func tooManyExternalIPs() error {
	return invalid("an instance may not have more than %d external IP addresses", maxExternalIPs)
}

type externalIPView struct {
	Kind      string     `json:"kind"`
	IP        netip.Addr `json:"ip"`
	PoolID    string     `json:"ip_pool_id"`
	FirstPort *int       `json:"first_port,omitempty"`
	LastPort  *int       `json:"last_port,omitempty"`
}

type attachedFloatingIPView struct {
	Kind string `json:"kind"`
	floatingIPView
}

// listExternalIPs has the shape of a page, but is not paged.
func listExternalIPs(c *call) (any, error) {
	inst, err := c.instance()
	if err != nil {
		return nil, err
	}
	items := []any{}
	if s := inst.snat; s != nil {
		items = append(items, externalIPView{"snat", s.ip, s.pool.ID, new(s.firstPort), new(s.firstPort + snatPorts - 1)})
	}
	for _, e := range inst.ephemeral {
		items = append(items, externalIPView{Kind: "ephemeral", IP: e.ip, PoolID: e.pool.ID})
	}
	for _, f := range inst.floating {
		items = append(items, attachedFloatingIPView{"floating", f.view()})
	}
	return page[any]{Items: items}, nil
}
