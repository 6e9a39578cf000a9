package check

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// addressCheck asks whether the rack can give the Services their addresses, and whether the cluster can serve them.
type addressCheck struct{ *facts }

// subnetPools is only a note while nothing needs a routed address, as the pools are the operator's to make.
func (c addressCheck) subnetPools(pools []oxide.SubnetPool, err error) []Finding {
	const check = "subnet-pools"
	needs := c.subnetPoolNeeds()
	if err != nil && len(needs) == 0 {
		return one(check, Skipped, "", "nothing needs a routed address; %v", err)
	}
	return unless(check, err, func() []Finding {
		found := findings{check: check}
		for _, need := range needs {
			need.judge(&found, pools)
		}
		if len(pools) == 0 && len(needs) == 0 {
			return one(check, Skipped, "", "the silo has no subnet pool, which only routed addresses need")
		}
		return found.orOK("%s for routed addresses: %s", output.Count(len(pools), "subnet pool"), poolNames(pools))
	})
}

// subnetPoolNeed is a wish for a new routed address. Otherwise is how to do without.
type subnetPoolNeed struct {
	servicespec.Request
	who, otherwise string
}

func (c addressCheck) subnetPoolNeeds() []subnetPoolNeed {
	var needs []subnetPoolNeed
	byDefault := c.installed.DefaultAddressType() == servicespec.RoutedType
	if byDefault {
		needs = append(needs, subnetPoolNeed{servicespec.Request{Version: oxide.IPv4}, "the CCM's default address type is Routed", "set defaultAddressType to FloatingIP"})
	}
	addresses := c.inventory.Addresses()
	for i := range c.Services {
		service := &c.Services[i]
		has := slices.DeleteFunc(slices.Clone(addresses), func(a project.Address) bool { return !cluster.HasAddress(service, a) })
		for _, request := range routedRequests(service, has, byDefault) {
			needs = append(needs, subnetPoolNeed{request, "Service " + cluster.Name(service) + " wants a routed address", "set " + string(servicespec.Type) + " to FloatingIP"})
		}
	}
	return needs
}

// routedRequests returns those that need a subnet pool. A Service that has its addresses needs no default one.
func routedRequests(service *corev1.Service, has []project.Address, byDefault bool) []servicespec.Request {
	wanted, _ := servicespec.Parse(service) // Mistakes are another check's.
	routed := slices.ContainsFunc(has, func(a project.Address) bool { return a.Routed })
	if wanted.Type == servicespec.FloatingIPType || (wanted.Type == servicespec.AnyType && !routed && (!byDefault || len(has) > 0)) {
		return nil
	}
	var requests []servicespec.Request
	for i, request := range wanted.Requests {
		met := slices.DeleteFunc(slices.Clone(has), func(a project.Address) bool { return !a.Routed || oxide.VersionOf(a.IP) != request.Version })
		optional := i > 0 && request.IsDefault() && ptr.Deref(service.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
		if !request.IsExact() && !optional && len(met) < max(wanted.Count, 1) {
			requests = append(requests, request)
		}
	}
	return requests
}

func (n subnetPoolNeed) judge(found *findings, pools []oxide.SubnetPool) {
	switch {
	case n.Pool != "" && !slices.ContainsFunc(pools, func(p oxide.SubnetPool) bool { return p.Name == n.Pool || p.ID == n.Pool }):
		found.add(Failure, fmt.Sprintf("Ask the rack's operator to link it to the silo, or correct %s. The silo's subnet pools are: %s.", servicespec.SubnetPool, poolNames(pools)),
			"%s, but the silo has no subnet pool %s", n.who, n.Pool)
	case n.Pool == "" && !slices.ContainsFunc(pools, func(p oxide.SubnetPool) bool { return p.IsDefault && p.Version == n.Version }):
		found.add(Failure, fmt.Sprintf("Ask the rack's operator to link one that allows /%d subnets as the default, and to route it to the rack; or %s.", n.Version.Bits(), n.otherwise),
			"%s, but the silo has no default IP%s subnet pool", n.who, n.Version)
	}
}

func poolNames(pools []oxide.SubnetPool) string {
	var names []string
	for _, pool := range pools {
		names = append(names, pool.Name)
	}
	return cmp.Or(output.Some(names), "none")
}
