package check

import (
	"slices"
	"strconv"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// smallestNode is less than any node that is worth launching.
var smallestNode = oxide.Resources{CPUs: 2, Memory: 2 * oxide.GiB, Storage: 10 * oxide.GiB}

func judgeQuota(utilization oxide.Utilization) []Finding {
	const fix = "Ask the rack's operator to raise the silo's quota, or free some: `kubectl oxide status` shows who uses it."
	f := findings{check: "quota"}
	quota, free := utilization.Capacity, project.Minus(utilization.Capacity, utilization.Provisioned)
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	for _, r := range []struct {
		name               string
		quota, free, least int64
		format             func(int64) string
	}{
		{"vCPU", quota.CPUs, free.CPUs, smallestNode.CPUs, count},
		{"memory", quota.Memory, free.Memory, smallestNode.Memory, output.Size},
		{"storage", quota.Storage, free.Storage, smallestNode.Storage, output.Size},
	} {
		switch {
		case r.free < r.least:
			f.add(Failure, fix, "no node can launch: the %s quota has %s of %s free", r.name, r.format(r.free), r.format(r.quota))
		case r.free < r.quota/10:
			f.add(Warning, fix, "the %s quota has only %s of %s free", r.name, r.format(r.free), r.format(r.quota))
		}
	}
	return f.orOK("%d vCPUs, %s of memory and %s of storage are free", free.CPUs, output.Size(free.Memory), output.Size(free.Storage))
}

func judgeImages(images []oxide.Image) []Finding {
	if len(images) == 0 {
		return one("images", Failure, "Upload an image that has your Kubernetes distribution installed, with `oxide disk import`.", "neither the project nor the silo has an image")
	}
	return one("images", OK, "", "%s; the newest is %s", output.Count(len(images), "image"), images[0].Name)
}

func judgeSubnets(network project.Network, classes []v1alpha1.OxideNodeClass) []Finding {
	const (
		few = 16
		fix = "Add a subnet with `oxide vpc subnet create`, and select it in the OxideNodeClass."
	)
	if len(network.Subnets) == 0 {
		return one("subnets", Failure, fix, "the project has no subnet")
	}
	all := network.Subnets
	found := findings{check: "subnets"}
	judge := func(who string, subnets []project.Subnet) {
		switch room := network.FreeAddresses(subnets); {
		case room <= 0:
			found.add(Failure, fix, "no address is left in the subnets of %s", who)
		case room < few:
			found.add(Warning, fix, "the subnets of %s have room for only %s", who, output.Count(room, "more node"))
		}
	}
	for _, class := range classes {
		var selected []project.Subnet
		for _, resolved := range class.Status.Subnets {
			selected = append(selected, slices.DeleteFunc(slices.Clone(all), func(s project.Subnet) bool { return s.ID != resolved.ID })...)
		}
		if len(selected) > 0 {
			judge("OxideNodeClass "+class.Name, selected)
		}
	}
	if len(found.all) == 0 {
		judge("the project", all)
	}
	return found.orOK("%s, with room for %d more nodes", output.Count(len(all), "subnet"), network.FreeAddresses(all))
}

func judgePools(pools []oxide.IPPool) []Finding {
	i := slices.IndexFunc(pools, func(pool oxide.IPPool) bool { return pool.IsDefault && pool.Version == oxide.IPv4 })
	if i < 0 {
		return one("pools", Failure, "Ask the rack's operator to link an IPv4 pool to the silo as its default.",
			"the silo has no default IPv4 pool, without which no instance with IPv4 can be created")
	}
	return one("pools", OK, "", "%s; the default for IPv4 is %s", output.Count(len(pools), "IP pool"), pools[i].Name)
}
