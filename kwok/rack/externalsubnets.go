package rack

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

const (
	externalSubnetNoun    = "external subnet"
	maxSubnetsPerInstance = 32
)

// externalSubnet is routed to its instance with no translation. It is attached and detached by the rules for floating
// IPs, except that detaching a free one is refused.
type externalSubnet struct {
	identity
	pool     *subnetPool
	prefix   netip.Prefix
	instance *instance
	// arrival is when it was attached, by the switch's count.
	arrival int
}

type externalSubnetCreate struct {
	Name        string          `json:"name" is:"required name"`
	Description string          `json:"description" is:"required"`
	Allocator   subnetAllocator `json:"allocator" is:"required"`
}

type externalSubnetView struct {
	identity
	ProjectID  string       `json:"project_id"`
	Subnet     netip.Prefix `json:"subnet"`
	PoolID     string       `json:"subnet_pool_id"`
	MemberID   string       `json:"subnet_pool_member_id"`
	InstanceID *string      `json:"instance_id"`
}

func (s *externalSubnet) view() externalSubnetView {
	return externalSubnetView{s.identity, s.parent, s.prefix, s.pool.ID, s.pool.memberID, optional(s.export().InstanceID)}
}

func (s *externalSubnet) export() ExternalSubnet {
	out := ExternalSubnet{ID: s.ID, Name: s.Name, Description: s.Description, Subnet: s.prefix, Pool: s.pool.Name}
	if s.instance != nil {
		out.InstanceID = s.instance.ID
	}
	return out
}

func (c *call) externalSubnet() (*externalSubnet, error) {
	return target(c, &c.externalSubnets, externalSubnetNoun)
}

func listExternalSubnets(c *call) (any, error) {
	return listInProject(c, &c.externalSubnets, (*externalSubnet).view)
}

func viewExternalSubnet(c *call) (any, error) {
	return viewTarget(c, &c.externalSubnets, externalSubnetNoun, (*externalSubnet).view)
}

// listInstanceSubnets has the shape of a page, but is not paged.
func listInstanceSubnets(c *call) (any, error) {
	inst, err := c.instance()
	if err != nil {
		return nil, err
	}
	items := convert(inst.subnets, (*externalSubnet).view)
	slices.SortFunc(items, func(a, b externalSubnetView) int { return strings.Compare(a.ID, b.ID) })
	return page[externalSubnetView]{Items: items}, nil
}

func createExternalSubnet(c *call) (any, error) {
	from, body, err := creation[externalSubnetCreate](c)
	if err != nil {
		return nil, err
	}
	s, err := c.buildExternalSubnet(from, body)
	if err != nil {
		return nil, err
	}
	return s.view(), nil
}

// buildExternalSubnet looks for room before it looks at the name, as a real rack's one query does. So repeating a
// create that took an explicit subnet, or a pool's last, is not refused as "already exists".
func (nx *nexus) buildExternalSubnet(from origin, body externalSubnetCreate) (*externalSubnet, error) {
	p, prefix, err := body.Allocator.locate(&nx.subnetPools)
	if err != nil {
		return nil, err
	}
	id, err := claimName(nx, &nx.externalSubnets, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	p.take(prefix)
	s := &externalSubnet{identity: id, pool: p, prefix: prefix}
	nx.externalSubnets.add(s)
	return s, nil
}

func updateExternalSubnet(c *call) (any, error) {
	s, err := updateTarget(c, &c.externalSubnets, externalSubnetNoun)
	if err != nil {
		return nil, err
	}
	return s.view(), nil
}

func deleteExternalSubnet(c *call) error {
	s, err := c.externalSubnet()
	if err != nil {
		return err
	}
	if s.instance != nil {
		return invalid("Cannot delete external subnet while it is attached to an instance. Detach it and try again.")
	}
	s.removeFrom(&c.externalSubnets)
	return nil
}

func attachExternalSubnet(c *call) (any, error) {
	body, err := decode[struct {
		Instance string `json:"instance" is:"required"`
	}](c)
	if err != nil {
		return nil, err
	}
	s, err := c.externalSubnet()
	if err != nil {
		return nil, err
	}
	inst, err := visible(c, &c.instances, s.parent, body.Instance)
	if err != nil {
		return nil, err
	}
	if s.instance == nil {
		if err := c.lifecycle.checkStable(inst, "Cannot attach subnet to instance in %s state"); err != nil {
			return nil, err
		}
	}
	if err := s.attach(inst); err != nil {
		return nil, err
	}
	s.TimeModified = c.timers.now
	return s.view(), nil
}

func detachExternalSubnet(c *call) (any, error) {
	s, err := c.externalSubnet()
	if err != nil {
		return nil, err
	}
	if s.instance == nil {
		return nil, invalid("External subnet is not attached to an instance")
	}
	if err := c.lifecycle.checkStable(s.instance, "Cannot detach subnet from instance in %s state"); err != nil {
		return nil, err
	}
	s.detach()
	s.TimeModified = c.timers.now
	return s.view(), nil
}

func (s *externalSubnet) attach(inst *instance) error {
	switch version := versionOf(s.prefix.Addr()); {
	case s.instance == inst:
		return nil
	case s.project != inst.project:
		return invalid("External subnet and instance must be in the same project")
	case s.instance != nil:
		return invalid("External subnets cannot be attached to one instance while still attached to another")
	case len(inst.subnets) >= maxSubnetsPerInstance:
		return invalid("An instance may not have more than %d attached subnets", maxSubnetsPerInstance)
	case !inst.hasIPVersion(version):
		return invalid("Cannot attach an IP%s external subnet to an instance that does not have a matching IP stack", version)
	}
	s.instance, s.arrival, inst.subnets = inst, inst.rackSwitch.next(), append(inst.subnets, s)
	return nil
}

func (s *externalSubnet) detach() {
	if s.instance != nil {
		s.instance.subnets = without(s.instance.subnets, s)
		s.instance = nil
	}
}

func (s *externalSubnet) moveTo(instances *table[*instance], nameOrID string) error {
	if nameOrID == "" {
		s.detach()
		return nil
	}
	inst, err := instances.find(s.parent, nameOrID)
	if err != nil {
		return err
	}
	s.detach()
	return s.attach(inst)
}

func (s *externalSubnet) removeFrom(t *table[*externalSubnet]) {
	s.pool.taken = without(s.pool.taken, s.prefix)
	t.remove(s)
}

func (spec ExternalSubnetSpec) allocator(pools *table[*subnetPool]) (subnetAllocator, error) {
	if spec.Subnet != "" {
		subnet, err := parseBlock("subnet", spec.Subnet, "")
		return subnetAllocator{Type: "explicit", Subnet: subnet}, err
	}
	selector := poolSelector{Version: "v4"}
	if spec.Pool != "" {
		selector = poolSelector{Type: "explicit", Pool: spec.Pool}
	}
	p, err := selectSubnetPool(pools, selector)
	if err != nil {
		return subnetAllocator{}, err
	}
	bits := min(cmp.Or(spec.PrefixLength, p.block.Addr().BitLen()), 255)
	return subnetAllocator{PrefixLength: new(uint8(bits)), Selector: selector}, nil
}
