// Package status sums up what a cluster has on the rack, and what it is waiting for.
//
// Why a pod pends is spread over the conditions and Events of several objects, and the silo's quota. This gathers them,
// and lists causes before their effects. It is a function of the Facts that it is given, and reads nothing itself.
package status

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Facts are the cluster and the rack at one moment.
type Facts struct {
	cluster.Cluster
	ClusterID, Project, Host string
	Inventory                project.Inventory
	Utilization              oxide.Utilization
	Pods                     []corev1.Pod
	Volumes                  []corev1.PersistentVolume
	Events                   cluster.Events
	Now                      time.Time
}

// Status is the report.
type Status struct {
	ClusterID string      `json:"clusterID"`
	Project   string      `json:"project"`
	Host      string      `json:"host"`
	Quota     Quota       `json:"quota"`
	Nodes     []NodeGroup `json:"nodes"`
	Addresses []Address   `json:"addresses"`
	Pending   []Pending   `json:"pending"`

	Pause pausing.State `json:"pause"`
	// Clone is set while another live cluster has this one's ID.
	Clone     string              `json:"clone,omitempty"`
	Breakers  []cluster.Breaker   `json:"breakers"`
	Held      []cluster.HeldNodes `json:"held"`
	KeptDisks []cluster.KeptDisk  `json:"keptDisks"`

	now time.Time
}

// Quota is the silo's. Memory and storage are in bytes.
type Quota struct {
	CPUs    Share `json:"cpus"`
	Memory  Share `json:"memory"`
	Storage Share `json:"storage"`
}

// Share splits one resource's quota. Ours counts all of the cluster's nodes, Karpenter's or not.
type Share struct {
	Ours   int64 `json:"ours"`
	Others int64 `json:"others"`
	Free   int64 `json:"free"`
	Total  int64 `json:"total"`
}

// NodeGroup is the nodes of one shape in one NodePool. The pool is empty for nodes that belong to none.
type NodeGroup struct {
	Pool   string `json:"pool"`
	Shape  string `json:"shape"`
	Nodes  int    `json:"nodes"`
	Ready  int    `json:"ready"`
	CPUs   int64  `json:"cpus"`
	Memory int64  `json:"memory"`
}

// Address is a floating IP that the cluster made or uses.
type Address struct {
	IP      string `json:"ip"`
	Name    string `json:"name"`
	Service string `json:"service"`
	// Holder is the Node, or else the instance, that the rack sends the traffic to.
	Holder string `json:"holder"`
	// Ownership is owned, kept or borrowed.
	Ownership string `json:"ownership"`
	Note      string `json:"note,omitempty"`
}

// Summarize builds the report.
func Summarize(f Facts) Status {
	nodes := f.NodeInstances(f.Inventory)
	var instances []oxide.Instance
	for _, n := range nodes {
		instances = append(instances, n.Instance)
	}
	ours, quota := f.Inventory.Usage(f.ClusterID, instances), f.Utilization.Capacity
	others, free := project.Minus(f.Utilization.Provisioned, ours), project.Minus(quota, f.Utilization.Provisioned)
	var clone string
	if f.Clone.Active(f.ClusterID, f.Now) {
		clone = f.Clone.Message()
	}
	return Status{
		ClusterID: f.ClusterID, Project: f.Project, Host: f.Host,
		Quota: Quota{
			CPUs:    Share{ours.CPUs, others.CPUs, free.CPUs, quota.CPUs},
			Memory:  Share{ours.Memory, others.Memory, free.Memory, quota.Memory},
			Storage: Share{ours.Storage, others.Storage, free.Storage, quota.Storage},
		},
		Nodes:     groupNodes(nodes),
		Addresses: f.addresses(nodes),
		Pending:   f.pending(),
		Pause:     pausing.StateOf(f.StoredPause, f.Now),
		Clone:     clone,
		Breakers:  f.OpenBreakers(f.Events, f.Now),
		Held:      f.Held(),
		KeptDisks: f.KeptDisks(f.Inventory),
		now:       f.Now,
	}
}

func groupNodes(nodes []cluster.NodeInstance) []NodeGroup {
	poolOf := func(m cluster.NodeInstance) string { return m.Node.Labels[karpv1.NodePoolLabelKey] }
	slices.SortFunc(nodes, func(a, b cluster.NodeInstance) int {
		return cmp.Or(cmp.Compare(poolOf(a), poolOf(b)), cmp.Compare(a.Instance.CPUs, b.Instance.CPUs), cmp.Compare(a.Instance.Memory, b.Instance.Memory))
	})
	groups := []NodeGroup{}
	for i, n := range nodes {
		if i == 0 || poolOf(n) != poolOf(nodes[i-1]) || n.Instance.Type() != nodes[i-1].Instance.Type() {
			groups = append(groups, NodeGroup{Pool: poolOf(n), Shape: n.Instance.Type()})
		}
		group := &groups[len(groups)-1]
		group.Nodes++
		group.CPUs += n.Instance.CPUs
		group.Memory += n.Instance.Memory
		if conditions.IsReady(n.Node) {
			group.Ready++
		}
	}
	return groups
}

func (f Facts) addresses(nodes []cluster.NodeInstance) []Address {
	addresses := []Address{}
	for _, ip := range f.Inventory.Addresses() {
		mark, marked := ownership.Ours(ip.Description, f.ClusterID, ownership.Service)
		address := Address{IP: ip.IP.String(), Name: ip.Name, Service: mark.Name, Ownership: "owned"}
		address.Holder, address.Note = f.holder(ip, nodes)
		if mark.Keep {
			address.Ownership = "kept"
		}
		switch i := slices.IndexFunc(f.Services, func(s corev1.Service) bool { return s.UID == mark.UID || cluster.HasAddress(&s, ip) }); {
		case i >= 0:
			address.Service = cluster.Name(&f.Services[i])
			if cluster.IsBorrowed(&f.Services[i], ip) {
				address.Ownership = "borrowed"
			}
		case marked:
			address.Note = "its Service is gone"
		default:
			continue
		}
		addresses = append(addresses, address)
	}
	slices.SortStableFunc(addresses, func(a, b Address) int { return cmp.Compare(a.Service, b.Service) })
	return addresses
}

func (f Facts) holder(ip project.Address, nodes []cluster.NodeInstance) (name, note string) {
	instance, held := f.Inventory.Instance(ip.InstanceID)
	i := slices.IndexFunc(nodes, func(m cluster.NodeInstance) bool { return m.Instance.ID == ip.InstanceID })
	switch {
	case !held:
		return "", "attached to nothing"
	case i < 0:
		return instance.Name, "the holder is not a Node of this cluster"
	case instance.State != oxide.Running:
		return nodes[i].Node.Name, "the holder is " + string(instance.State)
	case !conditions.IsReady(nodes[i].Node):
		return nodes[i].Node.Name, "the holder is not Ready"
	}
	return nodes[i].Node.Name, ""
}
