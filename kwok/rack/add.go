package rack

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
)

// InstanceSpec asks for an instance that someone else made. Only Name is required.
type InstanceSpec struct {
	Name, Description string
	// Project, if set, is another project of the silo, which is made if need be.
	Project string
	// Hostname defaults to Name, CPUs to 2 and Memory to 8 GiB.
	Hostname string
	CPUs     int
	Memory   Bytes
	// BootDisk, if set, is the size of a blank boot disk with the instance's name and description.
	BootDisk Bytes
	// Subnet is "name" or "vpc/name", and defaults to the first subnet.
	Subnet string
	// DualStack adds IPv6 to the NIC, and EphemeralIP an address from the default IPv4 pool.
	DualStack, EphemeralIP   bool
	CPUPlatform, AutoRestart string
	UserData                 string
	Stopped                  bool
}

// DiskSpec asks for a detached blank disk that someone else made. Size defaults to 10 GiB.
type DiskSpec struct {
	Name, Description string
	// Project, if set, is another project of the silo, which is made if need be.
	Project string
	Size    Bytes
}

// AddInstance adds an instance that is running at once, unless it is to be stopped.
func (r *Rack) AddInstance(spec InstanceSpec) (Instance, error) {
	defer r.lock()()
	inst, err := r.addInstance(spec, nil)
	if err != nil {
		return Instance{}, err
	}
	return inst.export(), nil
}

func (r *Rack) addInstance(spec InstanceSpec, fixed *FixedNode) (*instance, error) {
	p, err := r.ensureProject(spec.Project)
	if err != nil {
		return nil, err
	}
	if spec.Subnet == "" && p == r.project && len(r.config.Subnets) > 0 {
		spec.Subnet = cmp.Or(r.config.Subnets[0].VPC, "default") + "/" + r.config.Subnets[0].Name
	}
	inst, err := r.buildInstance(origin{project: p}, spec.body())
	if err != nil {
		return nil, err
	}
	if !spec.Stopped {
		if err := r.reserve(inst); err != nil {
			r.undoCreate(inst)
			r.instances.remove(inst)
			return nil, err
		}
	}
	inst.fixed = fixed
	r.finishInstance(inst)
	if !spec.Stopped {
		inst.state, inst.wantsToRun = Running, true
		r.boot(inst)
	}
	return inst, nil
}

func (spec InstanceSpec) body() instanceCreate {
	nic := nicCreate{Name: "net0", VPC: "default", Subnet: cmp.Or(spec.Subnet, "default"), IPConfig: automatic("v4")}
	if vpcName, subnetName, ok := strings.Cut(spec.Subnet, "/"); ok {
		nic.VPC, nic.Subnet = vpcName, subnetName
	}
	if spec.DualStack {
		nic.IPConfig = automatic("dual_stack")
	}
	body := instanceCreate{
		Name: spec.Name, Description: spec.Description, Hostname: cmp.Or(spec.Hostname, spec.Name),
		CPUs: uint16(min(cmp.Or(spec.CPUs, 2), maxCPUs+1)), Memory: uint64(cmp.Or(spec.Memory, 8*GiB)),
		UserData: []byte(spec.UserData), NICs: nicAttachment{"create", []nicCreate{nic}}, SSHKeys: []string{},
		Platform: spec.CPUPlatform, RestartPolicy: spec.AutoRestart,
	}
	if spec.BootDisk != 0 {
		body.BootDisk = &diskAttachment{"create", spec.Name, &spec.Description, uint64(spec.BootDisk), blankDisk()}
	}
	if spec.EphemeralIP {
		body.ExternalIPs = []externalIPCreate{{Type: "ephemeral", Selector: poolSelector{Version: "v4"}}}
	}
	return body
}

func blankDisk() diskBackend {
	return diskBackend{"distributed", diskSource{Type: "blank", BlockSize: imageBlockSize}}
}

// RemoveInstance stops and deletes an instance in one step, as someone might behind a controller's back.
// Its disks stay.
func (r *Rack) RemoveInstance(nameOrID string) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		r.release(inst)
		r.setState(inst, Stopped)
		return r.destroy(inst)
	})
}

// AddDisk adds a disk.
func (r *Rack) AddDisk(spec DiskSpec) (Disk, error) {
	defer r.lock()()
	p, err := r.ensureProject(spec.Project)
	if err != nil {
		return Disk{}, err
	}
	d, err := r.buildDisk(origin{project: p}, diskCreate{spec.Name, spec.Description, uint64(cmp.Or(spec.Size, 10*GiB)), blankDisk()})
	if err != nil {
		return Disk{}, err
	}
	d.finishCreating()
	return d.export(), nil
}

// AddFloatingIP adds a floating IP, by default from the default IPv4 pool.
func (r *Rack) AddFloatingIP(spec Address) (FloatingIP, error) {
	defer r.lock()()
	allocator, err := spec.allocator()
	if err != nil {
		return FloatingIP{}, err
	}
	f, err := r.buildFloatingIP(origin{project: r.project}, floatingIPCreate{spec.Name, spec.Description, allocator})
	if err != nil {
		return FloatingIP{}, err
	}
	if err := r.move(f, spec.Instance); err != nil {
		f.pool.addresses.release(f.ip)
		r.floatingIPs.remove(f)
		return FloatingIP{}, err
	}
	return f.export(), nil
}

func (spec Address) allocator() (addressAllocator, error) {
	switch {
	case spec.IP != "":
		ip, err := netip.ParseAddr(spec.IP)
		return addressAllocator{Type: "explicit", IP: ip}, err
	case spec.Pool != "":
		return addressAllocator{Selector: poolSelector{Type: "explicit", Pool: spec.Pool}}, nil
	default:
		return addressAllocator{Selector: poolSelector{Version: "v4"}}, nil
	}
}

// MoveFloatingIP gives a floating IP to an instance, whatever their states, or detaches it if instance is empty.
// Both are given by name or ID.
func (r *Rack) MoveFloatingIP(floatingIP, instance string) error {
	defer r.lock()()
	f, err := r.floatingIPs.find(r.project.ID, floatingIP)
	if err != nil {
		return err
	}
	return r.move(f, instance)
}

func (r *Rack) move(f *floatingIP, nameOrID string) error {
	if nameOrID == "" {
		f.detach()
		return nil
	}
	inst, err := r.instances.find(r.project.ID, nameOrID)
	if err != nil {
		return err
	}
	f.detach()
	return f.attach(inst)
}

// AddGroup adds an anti-affinity group with no members.
func (r *Rack) AddGroup(spec Group) (Group, error) {
	defer r.lock()()
	if err := checkChoice("policy", spec.Policy, "allow", "fail"); err != nil {
		return Group{}, err
	}
	id, err := declare(r, &r.groups, r.project, spec.ID, spec.Name)
	if err != nil {
		return Group{}, err
	}
	id.Description = spec.Description
	g := &group{identity: id, policy: cmp.Or(spec.Policy, "allow")}
	r.groups.add(g)
	return g.export(), nil
}

// AddImage adds an image, which by default is newer than all others.
func (r *Rack) AddImage(spec Image) (Image, error) {
	defer r.lock()()
	if err := checkChoice("scope", spec.Scope, "silo", "project"); err != nil {
		return Image{}, err
	}
	var owner *project
	if spec.Scope == "project" {
		owner = r.project
	}
	id, err := declare(r, &r.images, owner, spec.ID, spec.Name)
	if err != nil {
		return Image{}, err
	}
	if spec.Created.IsZero() {
		spec.Created = r.afterAllImages()
	}
	// Real images are seldom a whole number of GiB.
	spec.ID, spec.Scope, spec.Size = id.ID, cmp.Or(spec.Scope, "silo"), cmp.Or(spec.Size, 3584*MiB)
	id.TimeCreated, id.TimeModified = spec.Created.UTC(), spec.Created.UTC()
	r.images.add(&image{id, spec})
	return spec, nil
}

// SetFirewall replaces a VPC's rules as an administrator might. [Rack.Leftovers] then compares with these.
func (r *Rack) SetFirewall(vpcName string, rules []FirewallRule) error {
	defer r.lock()()
	v, err := r.vpcs.find(r.project.ID, vpcName)
	if err != nil {
		return err
	}
	if err := r.replaceRules(v, rules); err != nil {
		return fmt.Errorf("setting the firewall of %s: %w", vpcName, err)
	}
	v.firstRules = v.exportRules()
	return nil
}
