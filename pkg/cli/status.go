package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
)

func statusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show quota, nodes, addresses, and why anything is pending",
		Example: `  kubectl oxide status
  kubectl oxide status -o json | jq .quota.cpus.free`,
		RunE: action(func(ctx context.Context) error { return printStatus(ctx, a) }),
	}
}

func printStatus(ctx context.Context, a *app) error {
	s, err := a.connect(ctx)
	if err != nil {
		return err
	}
	facts := status.Facts{ClusterID: s.installed.ClusterID(), Project: s.identity.Project.Name, Host: s.rack.Host(), Now: a.clock.Now()}
	if facts.Cluster, err = cluster.Read(ctx, s.kube); err != nil {
		return err
	}
	var pods corev1.PodList
	if err := s.kube.List(ctx, &pods, client.MatchingFields{"spec.nodeName": ""}); err != nil {
		return fmt.Errorf("listing pods that have no node: %w", err)
	}
	var volumes corev1.PersistentVolumeList
	if err := s.kube.List(ctx, &volumes); err != nil {
		a.warn(fmt.Sprintf("a pod may be pending for its volume, but volumes cannot be listed: %v", err))
	}
	facts.Pods, facts.Volumes = pods.Items, volumes.Items
	if facts.Events, err = cluster.ReadEvents(ctx, s.kube); err != nil {
		return err
	}
	if facts.Inventory, err = project.ReadInventory(ctx, s.rack); err != nil {
		return err
	}
	if facts.Utilization, err = s.rack.UtilizationView(ctx); err != nil {
		return err
	}
	return a.format.Write(a.Out, status.Summarize(facts))
}
