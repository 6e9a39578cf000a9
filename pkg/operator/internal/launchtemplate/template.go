// Package launchtemplate turns a NodeClass and a NodeClaim into what the rack is asked to create.
//
// The rack has no launch templates: every create carries all its settings. A Template is the part of that request
// that all of a NodePool's nodes share. It also says what a launch would take from the rack, because planning and
// launching must agree on that, or Karpenter would plan again what has just been refused.
//
// Nothing here sends a request. The NodeClass controller has already resolved every name into the status.
package launchtemplate

import (
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// Size is what differs between the instances of one template.
type Size struct {
	CPUs, Memory int64
	Platform     oxide.CPUPlatform
}

// NewSize returns the size of a shape on a CPU platform.
func NewSize(shape instancetype.Shape, platform v1alpha1.CPUPlatform) Size {
	return Size{CPUs: shape.CPUs, Memory: shape.MemoryGiB * oxide.GiB, Platform: oxide.CPUPlatform(platform)}
}

// SizeOf returns an instance's size.
func SizeOf(instance oxide.Instance) Size {
	return Size{CPUs: instance.CPUs, Memory: instance.Memory, Platform: instance.CPUPlatform}
}

// Shape leaves out the CPU platform.
func (s Size) Shape() instancetype.Shape {
	return instancetype.Shape{CPUs: s.CPUs, MemoryGiB: s.Memory / oxide.GiB}
}

// Compute is the quota that starting an instance takes. Its disks are charged when they are made.
func (s Size) Compute() oxide.Resources { return oxide.Resources{CPUs: s.CPUs, Memory: s.Memory} }

// Subnet is a place for an instance's NIC.
type Subnet struct{ ID, VPC, Name string }

// Spread says which anti-affinity groups an instance joins.
type Spread struct {
	// Policy is that of the groups managed for NodePool. Empty means none.
	Policy   oxide.GroupPolicy
	NodePool ownership.Mark
	// Groups are the IDs of the user's own.
	Groups []string
}

// Key identifies the groups that can refuse a launch. Managed groups that allow sharing a sled never do.
func (s Spread) Key() string {
	if s.Policy == oxide.GroupFail {
		return string(s.NodePool.UID)
	}
	return strings.Join(s.Groups, ",")
}

// Template is a resolved NodeClass, as used by one NodePool.
type Template struct {
	// Version changes whenever the NodeClass, or what it resolves to, does.
	Version string
	// Hash is the NodeClass's drift hash.
	Hash string
	// Base lacks names, descriptions, the size, the subnet, groups and user data.
	Base oxide.InstanceCreate
	// Subnets are tried in order. There is at least one.
	Subnets []Subnet
	Spread  Spread
}

// Need is the quota that an instance of one size takes.
func (t *Template) Need(size Size) oxide.Resources {
	need := size.Compute()
	need.Storage = t.Base.BootDisk.Size
	for _, disk := range t.Base.DataDisks {
		need.Storage += disk.Size
	}
	return need
}

// Unavailable returns the refusal that a launch of one size would meet again, or nil.
func (t *Template) Unavailable(backoffs capacity.Backoffs, size Size) *capacity.Refusal {
	_, refusal := t.OpenSubnet(backoffs, size)
	return refusal
}

// OpenSubnet returns the first subnet in which no back-off rules the launch out.
func (t *Template) OpenSubnet(backoffs capacity.Backoffs, size Size) (Subnet, *capacity.Refusal) {
	var refusal *capacity.Refusal
	for _, subnet := range t.Subnets {
		if refusal = backoffs.Blocking(t.demand(size, subnet)); refusal == nil {
			return subnet, nil
		}
	}
	return Subnet{}, refusal
}

func (t *Template) demand(size Size, subnet Subnet) capacity.Demand {
	demand := t.SledDemand(size)
	demand.Subnet, demand.Template = subnet.ID, t.Version
	return demand
}

// SledDemand is the part of a launch that decides whether a sled can take it.
func (t *Template) SledDemand(size Size) capacity.Demand {
	demand := capacity.Demand{CPUs: size.CPUs, Memory: size.Memory, Platform: size.Platform, Groups: t.Spread.Key()}
	for _, disk := range t.Base.DataDisks {
		if disk.Local {
			demand.LocalStorage += disk.Size
		}
	}
	return demand
}

// Instance completes the template for one owner, but for its groups and user data.
func (t *Template) Instance(owner ownership.Mark, size Size, subnet Subnet) oxide.InstanceCreate {
	spec := t.Base
	spec.Name, spec.Hostname = owner.InstanceName(), owner.InstanceName()
	spec.Description = owner.String() + Origin{Hash: t.Hash, ImageID: spec.BootDisk.ImageID, SubnetID: subnet.ID}.String()
	if len(spec.EphemeralIPs) == 0 {
		spec.Description += ownership.NoEphemeralIPs
	}
	spec.CPUs, spec.Memory, spec.CPUPlatform = size.CPUs, size.Memory, size.Platform
	spec.NIC.VPC, spec.NIC.Subnet = subnet.VPC, subnet.Name
	spec.BootDisk.Name, spec.BootDisk.Description = owner.BootDiskName(), owner.String()
	spec.DataDisks = slices.Clone(spec.DataDisks)
	for i := range spec.DataDisks {
		spec.DataDisks[i].Name, spec.DataDisks[i].Description = owner.DataDiskName(i), owner.String()
	}
	return spec
}
