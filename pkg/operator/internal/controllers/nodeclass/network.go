package nodeclass

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func resolveSubnets(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass) error {
	vpcs, err := l.vpcs.get(ctx, l, "", l.rack.VPCList)
	if err != nil {
		return fmt.Errorf("listing VPCs: %w", err)
	}
	if err := checkRenamedVPCs(ctx, l, nodeClass, vpcs); err != nil {
		return err
	}
	var selected []v1alpha1.ResolvedSubnet
	var searched []string
	for _, term := range nodeClass.Spec.SubnetSelectorTerms {
		for _, vpc := range vpcs {
			if term.VPC != "" && !isCalled(vpc, term.VPC) {
				continue
			}
			subnets, err := l.listSubnets(ctx, vpc.ID)
			if err != nil {
				return fmt.Errorf("listing the subnets of VPC %s: %w", vpc.Name, err)
			}
			for _, subnet := range subnets {
				searched = append(searched, vpc.Name+"/"+subnet.Name)
				resolved := v1alpha1.ResolvedSubnet{ID: subnet.ID, Name: subnet.Name, VPC: vpc.Name}
				if allows(term.ID, subnet.ID) && matches(term.Name, subnet.Name) && !slices.Contains(selected, resolved) {
					selected = append(selected, resolved)
				}
			}
		}
	}
	nodeClass.Status.Subnets = selected
	if len(selected) == 0 {
		return problemf("SubnetNotFound", "No subnet matches subnetSelectorTerms. Create one or change the terms. The project's VPCs: %s. Subnets searched: %s.",
			choices(vpcs), sample(searched))
	}
	return nil
}

// checkRenamedVPCs finds a VPC that a term names, and that now has another name. The status then keeps its subnets:
// they are how the next pass knows, and to go on without them would drift their nodes.
func checkRenamedVPCs(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass, vpcs []oxide.VPC) error {
	for _, used := range nodeClass.Status.Subnets {
		_, exists := find(vpcs, used.VPC)
		if exists || !slices.ContainsFunc(nodeClass.Spec.SubnetSelectorTerms, func(term v1alpha1.SubnetSelectorTerm) bool { return term.VPC == used.VPC }) {
			continue
		}
		for _, vpc := range vpcs {
			subnets, err := l.listSubnets(ctx, vpc.ID)
			if err != nil {
				return fmt.Errorf("listing the subnets of VPC %s: %w", vpc.Name, err)
			}
			if _, found := find(subnets, used.ID); found {
				return problemf("VPCRenamed", "VPC %s has been renamed to %s. In subnetSelectorTerms, set vpc to that name, or to its ID %s, which follows a rename. No node is replaced.",
					used.VPC, vpc.Name, vpc.ID)
			}
		}
	}
	return nil
}

func resolveIPPools(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass) error {
	var resolved []v1alpha1.ResolvedIPPool
	for _, ip := range nodeClass.Spec.Network.EphemeralIPs {
		pools, err := l.ipPools.get(ctx, l, "", l.rack.IPPoolList)
		if err != nil {
			return fmt.Errorf("listing IP pools: %w", err)
		}
		pool, err := selectPool(pools, ip)
		if err != nil {
			return err
		}
		resolved = append(resolved, pool)
	}
	nodeClass.Status.IPPools = resolved
	return nil
}

// checkIPv6Outbound only warns, since IPv6 that stays inside the VPC may be just what is wanted.
func checkIPv6Outbound(nodeClass *v1alpha1.OxideNodeClass) error {
	if found := nodepoolcheck.IPv6Confined(nodeClass); found != nil {
		return problemf(found.Reason, "The NodeClass launches, but %s", found)
	}
	return nil
}

func selectPool(pools []oxide.IPPool, ip v1alpha1.EphemeralIP) (v1alpha1.ResolvedIPPool, error) {
	family, version := corev1.IPv4Protocol, oxide.IPVersion("v4")
	if ip.Family == corev1.IPv6Protocol {
		family, version = corev1.IPv6Protocol, "v6"
	}
	pools = slices.DeleteFunc(slices.Clone(pools), func(pool oxide.IPPool) bool { return pool.Version != version || pool.Type != "unicast" })
	for _, pool := range pools {
		if isCalled(pool, ip.Pool) || (ip.Pool == "" && pool.IsDefault) {
			return v1alpha1.ResolvedIPPool{ID: pool.ID, Name: pool.Name, Family: family}, nil
		}
	}
	wanted := "default " + string(family) + " pool"
	if ip.Pool != "" {
		wanted = string(family) + " pool " + ip.Pool
	}
	return v1alpha1.ResolvedIPPool{}, problemf("IPPoolNotFound",
		"The silo has no %s. Ask the rack's operator to link one, or name another in network.ephemeralIPs. Its %s pools: %s.", wanted, family, choices(pools))
}
