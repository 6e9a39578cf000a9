// Package status sums up what a cluster has on the rack, and what it is waiting for.
//
// The reasons are those of package explain. This groups the objects that share one, and lists causes before their effects.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Facts are the cluster and the rack at one moment.
type Facts struct {
	*explain.Facts
	ClusterID, Project, Host string
	// Namespace limits the pods, Services, addresses and volumes, if it is set.
	Namespace   string
	Utilization oxide.Utilization
	// RackErr is why there is no Inventory.
	RackErr error
	// Pods are those with no node. Summarize reads them.
	Pods []corev1.Pod
}

// Status is the report.
type Status struct {
	ClusterID string      `json:"clusterID"`
	Project   string      `json:"project"`
	Host      string      `json:"host"`
	Quota     Quota       `json:"quota,omitzero"`
	Nodes     []NodeGroup `json:"nodes"`
	Addresses []Address   `json:"addresses"`
	Pending   []Pending   `json:"pending"`

	NodePools []NodePool      `json:"nodePools"`
	Rolls     []explain.Roll  `json:"rolls"`
	Proxies   []proxies.Proxy `json:"proxies"`
	Storage
	// RackError is why the report has only what the cluster knows.
	RackError string `json:"rackError,omitempty"`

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

// Share splits one resource's quota. Ours counts all of the cluster's nodes, Karpenter's or not, and its volumes and snapshots.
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

// Summarize builds the report.
func Summarize(ctx context.Context, f Facts) (Status, error) {
	var pods corev1.PodList
	var services corev1.ServiceList
	in := client.InNamespace(f.Namespace)
	if err := errors.Join(f.Kube.List(ctx, &pods, in, client.MatchingFields{"spec.nodeName": ""}), f.Kube.List(ctx, &services, in)); err != nil {
		return Status{}, err
	}
	f.Pods = pods.Items
	explainer := explain.New(ctx, f.Facts)
	s := Status{
		ClusterID: f.ClusterID, Project: f.Project, Host: f.Host,
		NodePools: nodePoolsOf(f),
		Rolls:     []explain.Roll{},
		Pending:   f.pending(ctx, explainer, services.Items),
		Pause:     pausing.StateOf(f.StoredPause, f.Now),
		Breakers:  f.OpenBreakers(f.Events, f.Now),
		Held:      f.Held(),
		KeptDisks: []cluster.KeptDisk{},
		now:       f.Now,
	}
	storage := storageOf(f)
	s.Storage = storage.in(f.Namespace)
	var err error
	if s.Proxies, err = proxies.Read(ctx, f.Kube, f.ProxyStats, f.Namespace, services.Items); err != nil {
		return Status{}, err
	}
	for _, pool := range f.AllNodePools {
		if roll, rolls := explainer.NodePools.Roll(ctx, pool); rolls {
			s.Rolls = append(s.Rolls, roll)
		}
	}
	if f.Clone.Active(f.ClusterID, f.Now) {
		s.Clone = f.Clone.Message()
	}
	if f.Inventory == nil {
		s.RackError, s.Nodes, s.Addresses = f.RackErr.Error(), groupNodes(f.nodesByLabels()), f.addresses(nil)
		return s, nil
	}
	nodes := f.NodeInstances(*f.Inventory)
	s.Quota, s.Nodes, s.Addresses, s.KeptDisks = f.quota(nodes, storage), groupNodes(nodes), f.addresses(nodes), f.KeptDisks(*f.Inventory)
	return s, nil
}

func (f Facts) quota(nodes []cluster.NodeInstance, storage Storage) Quota {
	var instances []oxide.Instance
	for _, n := range nodes {
		instances = append(instances, n.Instance)
	}
	ours, quota := f.Inventory.Usage(f.ClusterID, instances), f.Utilization.Capacity
	ours.Storage += storage.usage(*f.Inventory, f.ClusterID, instances)
	others, free := project.Minus(f.Utilization.Provisioned, ours), project.Minus(quota, f.Utilization.Provisioned)
	return Quota{
		CPUs:    Share{ours.CPUs, others.CPUs, free.CPUs, quota.CPUs},
		Memory:  Share{ours.Memory, others.Memory, free.Memory, quota.Memory},
		Storage: Share{ours.Storage, others.Storage, free.Storage, quota.Storage},
	}
}

// nodesByLabels stands in for the rack with the shapes that the CCM has labelled the Nodes with.
func (f Facts) nodesByLabels() (nodes []cluster.NodeInstance) {
	for i := range f.Nodes {
		var cpus, gib int64
		if _, err := fmt.Sscanf(f.Nodes[i].Labels[corev1.LabelInstanceTypeStable], "%d-%d", &cpus, &gib); err == nil {
			nodes = append(nodes, cluster.NodeInstance{Node: &f.Nodes[i], Instance: oxide.Instance{CPUs: cpus, Memory: gib * oxide.GiB}})
		}
	}
	return nodes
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
