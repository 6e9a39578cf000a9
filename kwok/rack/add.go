package rack

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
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
	inst, err := r.nexus.addInstance(spec, nil)
	if err != nil {
		return Instance{}, err
	}
	return inst.export(), nil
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
		r.nexus.capacity.release(inst)
		r.nexus.lifecycle.setState(inst, Stopped)
		return r.nexus.destroy(inst)
	})
}

// AddDisk adds a disk.
func (r *Rack) AddDisk(spec DiskSpec) (Disk, error) {
	defer r.lock()()
	p, err := r.nexus.ensureProject(spec.Project)
	if err != nil {
		return Disk{}, err
	}
	d, err := r.nexus.buildDisk(origin{project: p}, diskCreate{spec.Name, spec.Description, uint64(cmp.Or(spec.Size, 10*GiB)), blankDisk()})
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
	f, err := r.nexus.buildFloatingIP(origin{project: r.nexus.project}, floatingIPCreate{spec.Name, spec.Description, allocator})
	if err != nil {
		return FloatingIP{}, err
	}
	if err := r.nexus.move(f, spec.Instance); err != nil {
		f.pool.addresses.release(f.ip)
		r.nexus.floatingIPs.remove(f)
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
	f, err := r.nexus.floatingIPs.find(r.nexus.project.ID, floatingIP)
	if err != nil {
		return err
	}
	return r.nexus.move(f, instance)
}

// AddExternalSubnet adds an external subnet, by default one address of the default IPv4 subnet pool.
func (r *Rack) AddExternalSubnet(spec ExternalSubnetSpec) (ExternalSubnet, error) {
	defer r.lock()()
	allocator, err := spec.allocator(&r.nexus.subnetPools)
	if err != nil {
		return ExternalSubnet{}, err
	}
	s, err := r.nexus.buildExternalSubnet(origin{project: r.nexus.project}, externalSubnetCreate{spec.Name, spec.Description, allocator})
	if err != nil {
		return ExternalSubnet{}, err
	}
	if err := s.moveTo(&r.nexus.instances, spec.Instance); err != nil {
		s.removeFrom(&r.nexus.externalSubnets)
		return ExternalSubnet{}, err
	}
	return s.export(), nil
}

// MoveExternalSubnet is [Rack.MoveFloatingIP] for an external subnet.
func (r *Rack) MoveExternalSubnet(subnet, instance string) error {
	defer r.lock()()
	s, err := r.nexus.externalSubnets.find(r.nexus.project.ID, subnet)
	if err != nil {
		return err
	}
	return s.moveTo(&r.nexus.instances, instance)
}

// AddGroup adds an anti-affinity group with no members.
func (r *Rack) AddGroup(spec Group) (Group, error) {
	defer r.lock()()
	if err := checkChoice("policy", spec.Policy, "allow", "fail"); err != nil {
		return Group{}, err
	}
	id, err := declare(r.nexus, &r.nexus.groups, r.nexus.project, spec.ID, spec.Name)
	if err != nil {
		return Group{}, err
	}
	id.Description = spec.Description
	g := &group{identity: id, policy: cmp.Or(spec.Policy, "allow")}
	r.nexus.groups.add(g)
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
		owner = r.nexus.project
	}
	id, err := declare(r.nexus, &r.nexus.images, owner, spec.ID, spec.Name)
	if err != nil {
		return Image{}, err
	}
	if spec.Created.IsZero() {
		spec.Created = r.nexus.afterAllImages()
	}
	// Real images are seldom a whole number of GiB.
	spec.ID, spec.Scope, spec.Size = id.ID, cmp.Or(spec.Scope, "silo"), cmp.Or(spec.Size, 3584*MiB)
	id.TimeCreated, id.TimeModified = spec.Created.UTC(), spec.Created.UTC()
	r.nexus.images.add(&image{id, spec})
	return spec, nil
}

// SetFirewall replaces a VPC's rules as an administrator might. [Rack.Leftovers] then compares with these.
func (r *Rack) SetFirewall(vpcName string, rules []FirewallRule) error {
	defer r.lock()()
	v, err := r.nexus.vpcs.find(r.nexus.project.ID, vpcName)
	if err != nil {
		return err
	}
	if err := r.nexus.replaceRules(v, rules); err != nil {
		return fmt.Errorf("setting the firewall of %s: %w", vpcName, err)
	}
	v.firstRules = v.exportRules()
	return nil
}

// RenameVPC renames a VPC. Firewall rules keep the old name, and must lose it before they can be written again.
func (r *Rack) RenameVPC(name, newName string) error {
	defer r.lock()()
	return r.nexus.vpcs.rename(r.nexus.project.ID, name, newName)
}

// RenameSubnet renames one of a VPC's subnets.
func (r *Rack) RenameSubnet(vpcName, name, newName string) error {
	defer r.lock()()
	v, err := r.nexus.vpcs.find(r.nexus.project.ID, vpcName)
	if err != nil {
		return err
	}
	return r.nexus.subnets.rename(v.ID, name, newName)
}

// AddToken makes a new user and returns their token. The zero time never expires.
func (r *Rack) AddToken(roles Roles, expires time.Time) string {
	defer r.lock()()
	var secret [20]byte
	_, _ = r.nexus.random.source.Read(secret[:]) // It never fails.
	u := &user{
		identity: r.nexus.newIdentity(nil, "operator", ""), group: r.nexus.newIdentity(nil, "operators", ""), token: r.nexus.newIdentity(nil, "", ""),
		secret: "oxide-token-" + hex.EncodeToString(secret[:]), expires: expires, roles: roles,
	}
	r.nexus.users = append(r.nexus.users, u)
	return u.secret
}

// RevokeToken makes a token answer 401 from now on.
func (r *Rack) RevokeToken(token string) error {
	return r.withUser(token, func(u *user) { r.nexus.users = without(r.nexus.users, u) })
}

// SetRoles changes the roles of a token's user.
func (r *Rack) SetRoles(token string, roles Roles) error {
	return r.withUser(token, func(u *user) { u.roles = roles })
}

// SetProjectAccess takes the project from all users, or gives it back. Without access, the project
// and everything in it answers 404, just as if it had been deleted.
func (r *Rack) SetProjectAccess(allowed bool) {
	defer r.lock()()
	r.nexus.projectHidden = !allowed
}

func (r *Rack) withUser(token string, do func(*user)) error {
	defer r.lock()()
	i := slices.IndexFunc(r.nexus.users, func(u *user) bool { return u.secret == token })
	if i < 0 {
		return errors.New("the rack has no such token")
	}
	do(r.nexus.users[i])
	return nil
}
