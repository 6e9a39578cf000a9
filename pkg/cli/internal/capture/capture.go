// Package capture describes a real project as a rack file for the simulator.
//
// A what-if run launches the cluster's Karpenter nodes, volumes and addresses anew, so the file shows the rack as it would be
// without them. Where the API hides something, such as a pool's range, the file has a guess and a note that says so. It holds no secret.
package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Source is a project, and the cluster in it if there is one.
type Source struct {
	Rack      *oxide.Client
	Cluster   cluster.Cluster
	ClusterID string
}

// facts is all that is read from the rack.
type facts struct {
	project.Snapshot
	identity    oxide.Identity
	pools       []oxide.IPPool
	subnetPools []oxide.SubnetPool
	keys        []oxide.SSHKey
	sleds       []oxide.Sled
}

func read(ctx context.Context, rack *oxide.Client) (f facts, err error) {
	if f.identity, err = rack.Identity(ctx); err != nil {
		return f, err
	}
	if f.Snapshot, err = project.Read(ctx, rack); err != nil {
		return f, err
	}
	if f.pools, err = project.Pools(ctx, rack); err != nil {
		return f, err
	}
	if f.subnetPools, err = project.SubnetPools(ctx, rack); err != nil {
		return f, err
	}
	if f.keys, err = rack.CurrentUserSSHKeyList(ctx); err != nil || !f.identity.User.FleetViewer {
		return f, err
	}
	f.sleds, err = rack.SledList(ctx)
	return f, err
}

// Capture describes the rack as it would be with none of this cluster's Karpenter nodes and addresses, which a run makes anew.
func (s Source) Capture(ctx context.Context) (File, error) {
	f, err := read(ctx, s.Rack)
	if err != nil {
		return File{}, err
	}
	file := File{
		Silo: f.identity.User.SiloName, Project: f.identity.Project.Name, Quota: resourcesOf(f.Utilization.Capacity),
		Images: []image{}, Subnets: []subnet{},
		Notes: []string{
			fmt.Sprintf("A rack file for oxide-sim, captured from project %s at %s.", f.identity.Project.Name, s.Rack.Host()),
			"otherUsage is all use of the quota but this cluster's Karpenter nodes, its volumes and what is listed here.",
			"The API does not show latencies, the pools' sizes, or how full the sleds are.",
		},
	}
	file.addCatalog(f)
	file.addAddresses(f, s.ClusterID)
	file.addSleds(f.sleds)
	listed := f.Inventory.Usage(s.ClusterID, nil)
	for _, n := range s.Cluster.NodeInstances(f.Inventory) {
		if _, ours := ownership.Ours(n.Instance.Description, s.ClusterID, ownership.NodeClaim); !ours && !n.Instance.State.IsDown() {
			node, used := describeNode(f, n)
			file.FixedNodes = append(file.FixedNodes, node)
			listed = oxide.Resources{CPUs: listed.CPUs + used.CPUs, Memory: listed.Memory + used.Memory, Storage: listed.Storage + used.Storage}
		}
	}
	for _, snapshot := range f.Inventory.Snapshots {
		listed.Storage += snapshot.Size
	}
	file.OtherUsage = resourcesOf(project.Minus(f.Utilization.Provisioned, listed))
	return file, nil
}

func resourcesOf(r oxide.Resources) resources {
	return resources{r.CPUs, size(r.Memory), size(r.Storage)}
}

func nameOf(meta oxide.Meta) named { return named{meta.ID, meta.Name} }

func (file *File) addCatalog(f facts) {
	for _, i := range slices.Backward(f.Images) {
		scope := oxide.ProjectImages
		if i.ProjectID == "" {
			scope = oxide.SiloImages
		}
		file.Images = append(file.Images, image{nameOf(i.Meta), string(scope), i.OS, i.Version, size(i.Size), i.Created})
	}
	for _, s := range f.Inventory.Snapshots {
		file.Snapshots = append(file.Snapshots, snapshot{nameOf(s.Meta), size(s.Size)})
	}
	for _, s := range f.Network.Subnets {
		file.Subnets = append(file.Subnets, subnet{nameOf(s.Meta), s.VPC, s.IPv4Block.String(), s.IPv6Block.String()})
	}
	for _, key := range f.keys {
		file.SSHKeys = append(file.SSHKeys, nameOf(key.Meta))
	}
	for _, g := range f.Inventory.Groups {
		if _, managed := ownership.ParseMark(g.Description); !managed {
			file.Groups = append(file.Groups, group{nameOf(g.Meta), string(g.Policy)})
		}
	}
}

// guestSharePercent is the part of a sled's memory that is taken to be for instances. The API gives only the whole.
const guestSharePercent = 80

func (file *File) addSleds(all []oxide.Sled) {
	if len(all) == 0 {
		file.Notes = append(file.Notes, "The token may not read the sleds, so the simulator's default ones stand in. Add `sleds` if you know yours.")
		return
	}
	file.Notes = append(file.Notes, fmt.Sprintf("A sled's memory is %d%% of what it has, as the rack keeps the rest.", guestSharePercent))
	for _, sled := range all {
		kind := sleds{CPUs: sled.Threads, Memory: size(sled.Memory / 100 * guestSharePercent / oxide.GiB * oxide.GiB)}
		i := slices.IndexFunc(file.Sleds, func(s sleds) bool { return s.CPUs == kind.CPUs && s.Memory == kind.Memory })
		if i < 0 {
			i, file.Sleds = len(file.Sleds), append(file.Sleds, kind)
		}
		file.Sleds[i].Count++
	}
}
