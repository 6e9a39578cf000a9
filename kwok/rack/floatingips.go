package rack

import (
	"net/netip"
	"slices"
)

const floatingIPNoun = "Floating IP"

type floatingIP struct {
	identity
	externalIP
	instance *instance
	// arrival is when it was attached, by the switch's count.
	arrival int
}

type floatingIPCreate struct {
	Name        string           `json:"name" is:"required name"`
	Description string           `json:"description" is:"required"`
	Allocator   addressAllocator `json:"address_allocator"`
}

type addressAllocator struct {
	Type     string       `json:"type" is:"required" oneof:"auto explicit"`
	IP       netip.Addr   `json:"ip"`
	Selector poolSelector `json:"pool_selector"`
}

type floatingIPView struct {
	identity
	ProjectID  string     `json:"project_id"`
	IP         netip.Addr `json:"ip"`
	PoolID     string     `json:"ip_pool_id"`
	InstanceID *string    `json:"instance_id"`
}

func (f *floatingIP) view() floatingIPView {
	return floatingIPView{f.identity, f.parent, f.ip, f.pool.ID, optional(f.export().InstanceID)}
}

func (f *floatingIP) export() FloatingIP {
	out := FloatingIP{ID: f.ID, Name: f.Name, Description: f.Description, IP: f.ip, Pool: f.pool.Name}
	if f.instance != nil {
		out.InstanceID = f.instance.ID
	}
	return out
}

func listFloatingIPs(c *call) (any, error) {
	return listInProject(c, &c.floatingIPs, (*floatingIP).view)
}

func viewFloatingIP(c *call) (any, error) {
	return viewTarget(c, &c.floatingIPs, floatingIPNoun, (*floatingIP).view)
}

func createFloatingIP(c *call) (any, error) {
	from, body, err := creation[floatingIPCreate](c)
	if err != nil {
		return nil, err
	}
	f, err := c.buildFloatingIP(from, body)
	if err != nil {
		return nil, err
	}
	return f.view(), nil
}

func (nx *nexus) buildFloatingIP(from origin, body floatingIPCreate) (*floatingIP, error) {
	id, err := claimName(nx, &nx.floatingIPs, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	address, err := nx.allocateAddress(body.Allocator)
	if err != nil {
		return nil, err
	}
	f := &floatingIP{identity: id, externalIP: address}
	nx.floatingIPs.add(f)
	return f, nil
}

func (nx *nexus) allocateAddress(want addressAllocator) (externalIP, error) {
	if want.Type != "explicit" {
		p, err := nx.selectPool(want.Selector)
		if err != nil {
			return externalIP{}, err
		}
		return p.allocate()
	}
	if !want.IP.IsValid() {
		return externalIP{}, missingField("ip")
	}
	i := slices.IndexFunc(nx.pools.byName, func(p *pool) bool { return p.addresses.prefix.Contains(want.IP) })
	if i < 0 {
		return externalIP{}, invalid("IP address %s is not in any configured pool", want.IP)
	}
	if _, ok := nx.pools.byName[i].addresses.take(want.IP); !ok {
		return externalIP{}, invalid("Requested external IP address not available")
	}
	return externalIP{nx.pools.byName[i], want.IP}, nil
}

func updateFloatingIP(c *call) (any, error) {
	f, err := updateTarget(c, &c.floatingIPs, floatingIPNoun)
	if err != nil {
		return nil, err
	}
	return f.view(), nil
}

func deleteFloatingIP(c *call) error {
	f, err := target(c, &c.floatingIPs, floatingIPNoun)
	if err != nil {
		return err
	}
	if f.instance != nil {
		return invalid("Floating IP cannot be deleted while attached to an instance")
	}
	f.pool.addresses.release(f.ip)
	c.floatingIPs.remove(f)
	return nil
}

func attachFloatingIP(c *call) (any, error) {
	body, err := decode[struct {
		Kind   string `json:"kind" is:"required" oneof:"instance"`
		Parent string `json:"parent" is:"required"`
	}](c)
	if err != nil {
		return nil, err
	}
	f, err := target(c, &c.floatingIPs, floatingIPNoun)
	if err != nil {
		return nil, err
	}
	inst, err := visible(c, &c.instances, f.parent, body.Parent)
	if err != nil {
		return nil, err
	}
	if f.instance == nil {
		if err := c.lifecycle.checkStable(inst, "cannot attach floating IP to instance in %s state"); err != nil {
			return nil, err
		}
	}
	if err := f.attach(inst); err != nil {
		return nil, err
	}
	f.TimeModified = c.timers.now
	return f.view(), nil
}

// detachFloatingIP names no instance, so it takes the address from whoever holds it.
func detachFloatingIP(c *call) (any, error) {
	f, err := target(c, &c.floatingIPs, floatingIPNoun)
	if err != nil {
		return nil, err
	}
	if f.instance != nil {
		if err := c.lifecycle.checkStable(f.instance, "cannot detach floating IP from instance in %s state"); err != nil {
			return nil, err
		}
		f.detach()
		f.TimeModified = c.timers.now
	}
	return f.view(), nil
}

func (f *floatingIP) attach(inst *instance) error {
	switch {
	case f.instance == inst:
		return nil
	case f.project != inst.project:
		return invalid("floating IP must be in the same project as the instance")
	case f.instance != nil:
		return invalid("floating IP cannot be attached to one instance while still attached to another")
	case len(inst.floating)+len(inst.ephemeral) >= maxExternalIPs:
		return tooManyExternalIPs()
	}
	if err := inst.checkIPVersion("floating", versionOf(f.ip)); err != nil {
		return err
	}
	f.instance, f.arrival, inst.floating = inst, inst.rackSwitch.next(), append(inst.floating, f)
	return nil
}

func (f *floatingIP) detach() {
	if f.instance != nil {
		f.instance.floating = without(f.instance.floating, f)
		f.instance = nil
	}
}

func (nx *nexus) move(f *floatingIP, nameOrID string) error {
	if nameOrID == "" {
		f.detach()
		return nil
	}
	inst, err := nx.instances.find(nx.project.ID, nameOrID)
	if err != nil {
		return err
	}
	f.detach()
	return f.attach(inst)
}
