package project

import (
	"context"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Snapshot is a project at one moment, with its silo's quota and images.
type Snapshot struct {
	Utilization oxide.Utilization
	Inventory   Inventory
	Network     Network
	// Images has the newest first.
	Images []oxide.Image
}

// Read reads all of a Snapshot, or fails.
func Read(ctx context.Context, rack *oxide.Client) (s Snapshot, err error) {
	if s.Utilization, err = rack.UtilizationView(ctx); err != nil {
		return s, err
	}
	if s.Inventory, err = ReadInventory(ctx, rack); err != nil {
		return s, err
	}
	if s.Network, err = ReadNetwork(ctx, rack); err != nil {
		return s, err
	}
	s.Images, err = Images(ctx, rack)
	return s, err
}

// Images lists the project's and the silo's images, newest first.
func Images(ctx context.Context, rack *oxide.Client) ([]oxide.Image, error) {
	own, err := byName(rack.ImageList(ctx, oxide.ProjectImages))
	if err != nil {
		return nil, fmt.Errorf("listing the project's images: %w", err)
	}
	shared, err := byName(rack.ImageList(ctx, oxide.SiloImages))
	if err != nil {
		return nil, siloError("images", err)
	}
	images := slices.Concat(own, shared)
	slices.SortStableFunc(images, func(a, b oxide.Image) int { return b.Created.Compare(a.Created) })
	return images, nil
}

// Pools lists the pools that an instance or a Service can take an address from.
func Pools(ctx context.Context, rack *oxide.Client) ([]oxide.IPPool, error) {
	pools, err := byName(rack.IPPoolList(ctx))
	if err != nil {
		return nil, siloError("IP pools", err)
	}
	return slices.DeleteFunc(pools, func(pool oxide.IPPool) bool { return pool.Type == "multicast" }), nil
}

func siloError(what string, err error) error {
	if oxide.IsNoAccess(err) {
		return fmt.Errorf("listing the silo's %s needs the viewer role on the silo: %w", what, err)
	}
	return fmt.Errorf("listing the silo's %s: %w", what, err)
}

// Subnet is a subnet with the name of its VPC.
type Subnet struct {
	oxide.Subnet
	VPC string
}

// Path is "vpc/subnet".
func (s Subnet) Path() string { return s.VPC + "/" + s.Name }

// Network is the project's subnets and what is plugged into them.
type Network struct {
	Subnets []Subnet
	NICs    []oxide.NIC
}

// ReadNetwork lists every subnet and NIC.
func ReadNetwork(ctx context.Context, rack *oxide.Client) (Network, error) {
	vpcs, err := byName(rack.VPCList(ctx))
	if err != nil {
		return Network{}, fmt.Errorf("listing VPCs: %w", err)
	}
	var network Network
	for _, vpc := range vpcs {
		subnets, err := byName(rack.VPCSubnetList(ctx, vpc.ID))
		if err != nil {
			return Network{}, fmt.Errorf("listing the subnets of VPC %s: %w", vpc.Name, err)
		}
		for _, subnet := range subnets {
			network.Subnets = append(network.Subnets, Subnet{subnet, vpc.Name})
		}
	}
	for _, subnet := range network.Subnets {
		nics, err := rack.VPCSubnetListNetworkInterfaces(ctx, subnet.ID)
		if err != nil {
			return Network{}, fmt.Errorf("listing the interfaces in subnet %s: %w", subnet.Path(), err)
		}
		network.NICs = append(network.NICs, nics...)
	}
	return network, nil
}

// Primary finds an instance's primary NIC and its subnet.
func (n Network) Primary(instanceID string) (oxide.NIC, Subnet, bool) {
	nic, _ := find(n.NICs, func(nic oxide.NIC) bool { return nic.Primary && nic.InstanceID == instanceID })
	subnet, found := find(n.Subnets, func(s Subnet) bool { return s.ID == nic.SubnetID })
	return nic, subnet, found
}

// reservedAddresses are a subnet's first five and its last.
const reservedAddresses = 6

// FreeAddresses is how many more IPv4 addresses some subnets can give out.
func (n Network) FreeAddresses(subnets []Subnet) (free int) {
	for _, subnet := range subnets {
		free += 1<<(32-subnet.IPv4Block.Bits()) - reservedAddresses
		for _, nic := range n.NICs {
			if nic.SubnetID == subnet.ID && len(nic.IPs) > 0 && nic.IPs[0].Is4() {
				free--
			}
		}
	}
	return free
}
