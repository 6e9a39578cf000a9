package teardown

import (
	"maps"
	"slices"
	"strconv"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
)

// ClusterSummary is a cluster whose mark is on something in the project.
type ClusterSummary struct {
	ID            string `json:"id"`
	Instances     int    `json:"instances"`
	Running       int    `json:"running"`
	Disks         int    `json:"disks"`
	Addresses     int    `json:"addresses"`
	KeptAddresses int    `json:"keptAddresses"`
	Rules         int    `json:"rules"`
	Groups        int    `json:"groups"`
	Volumes       int    `json:"volumes"`
	Snapshots     int    `json:"snapshots"`
	// Example is one of its owners, to help in telling clusters apart.
	Example string `json:"example"`
}

// ClusterList lists the clusters in a project.
type ClusterList struct {
	Clusters []ClusterSummary `json:"clusters"`
}

// ListClusters groups a project's marked resources by cluster.
func ListClusters(inventory project.Inventory) ClusterList {
	examples := map[string]string{} // by cluster ID
	for _, item := range slices.Backward(marked(inventory)) {
		examples[item.mark.Cluster] = item.Owner
	}
	list := ClusterList{Clusters: []ClusterSummary{}}
	for _, id := range slices.Sorted(maps.Keys(examples)) {
		goes, kept := resourcesOf(inventory, id)
		instances := only(goes, Instance)
		summary := ClusterSummary{
			ID: id, Example: examples[id], Instances: len(instances), Disks: len(only(goes, Disk)), Groups: len(only(goes, Group)),
			Addresses: len(only(goes, Address)), KeptAddresses: len(kept), Rules: len(only(goes, Rule)),
			Volumes: len(only(goes, Volume)), Snapshots: len(only(goes, Snapshot)),
		}
		summary.Running = len(slices.DeleteFunc(instances, func(item Item) bool { return !item.InUse }))
		list.Clusters = append(list.Clusters, summary)
	}
	return list
}

// Print writes one row for each cluster.
func (l ClusterList) Print(page *output.Page) {
	if len(l.Clusters) == 0 {
		page.Linef("Nothing in the project carries a cluster's mark.")
		return
	}
	rows := [][]string{{"CLUSTER ID", "INSTANCES", "RUNNING", "DISKS", "ADDRESSES", "KEPT", "RULES", "GROUPS", "VOLUMES", "SNAPSHOTS", "ONE OWNER"}}
	for _, c := range l.Clusters {
		row := []string{c.ID}
		for _, n := range []int{c.Instances, c.Running, c.Disks, c.Addresses, c.KeptAddresses, c.Rules, c.Groups, c.Volumes, c.Snapshots} {
			row = append(row, strconv.Itoa(n))
		}
		rows = append(rows, append(row, c.Example))
	}
	page.Table(rows)
}
