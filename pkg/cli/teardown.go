package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/teardown"
)

type teardownOptions struct {
	*app
	teardown.Teardown
	list, dryRun, yes bool
}

func teardownCommand(a *app) *cobra.Command {
	o := &teardownOptions{app: a}
	command := &cobra.Command{
		Use:   "teardown",
		Short: "Give the rack back all that a cluster holds, before or after it is destroyed",
		Long: `Give the rack back all that a cluster holds, before or after it is destroyed.

It deletes the LoadBalancer Services, then the NodePools, and waits until the cluster's addresses,
firewall rules, instances, disks and groups are gone. With --cluster-id it deletes those itself.

It lists what it would delete and asks first. The nodes' data disks go with them. Volumes, snapshots
and disks that were kept from dead nodes stay, as do borrowed and kept addresses, and all that lacks the
cluster's mark, such as its control plane. A pause does not hold it up. You can interrupt it and run it again.`,
		Example: `  # Before destroying the cluster
  kubectl oxide teardown

  # After a cluster was destroyed without that
  kubectl oxide teardown --project k8s --list
  kubectl oxide teardown --project k8s --cluster-id ID`,
		PreRunE: func(command *cobra.Command, args []string) error {
			// An unset shell variable must not turn the clean-up of a dead cluster into that of the live one.
			if command.Flags().Changed("cluster-id") && strings.TrimSpace(o.ClusterID) == "" {
				return errors.New("--cluster-id is empty")
			}
			if o.Timeout < 0 {
				return errors.New("--timeout must not be negative")
			}
			return refuseNamespace(command, args)
		},
		RunE: action(o.run),
	}
	flags := command.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "Do not ask for confirmation")
	flags.BoolVar(&o.dryRun, "dry-run", false, "Only list what would be deleted")
	flags.DurationVar(&o.Timeout, "timeout", 15*time.Minute, "How long to wait before naming what blocks it; 0 for no limit")
	flags.BoolVar(&o.SkipDrain, "skip-drain", false, "Remove nodes in spite of PodDisruptionBudgets and karpenter.sh/do-not-disrupt")
	flags.BoolVar(&o.list, "list", false, "Only list the cluster IDs found in the project")
	flags.StringVar(&o.ClusterID, "cluster-id", "", "Clean up after this cluster, which is gone")
	flags.BoolVar(&o.Force, "force", false, "Also delete running instances that no NodeClaim stands for, and addresses in use")
	flags.BoolVar(&o.DeleteKeptDisks, "delete-kept-disks", false, "Also delete the data disks that were kept from dead nodes")
	flags.BoolVar(&o.DeleteVolumes, "delete-volumes", false, "Also delete the disks and snapshots of PersistentVolumeClaims, whatever their reclaim policy")
	command.MarkFlagsMutuallyExclusive("list", "cluster-id")
	command.MarkFlagsMutuallyExclusive("skip-drain", "cluster-id")
	return command
}

func (o *teardownOptions) listClusters(ctx context.Context) error {
	s, err := o.connectRack(ctx)
	if err != nil {
		return err
	}
	inventory, err := project.ReadInventory(ctx, s.rack)
	if err != nil {
		return err
	}
	return o.format.Write(o.Out, teardown.ListClusters(inventory))
}

func (o *teardownOptions) run(ctx context.Context) error {
	if o.list {
		return o.listClusters(ctx)
	}
	connect := o.connectToLiveCluster
	if o.ClusterID != "" {
		connect = o.connectToGoneCluster
	}
	if err := connect(ctx); err != nil {
		return err
	}
	o.Clock = o.clock
	plan, err := o.Plan(ctx)
	if err != nil {
		return err
	}
	// Standard output is for the result alone when a script reads it.
	planTo := o.Out
	if o.format != output.Text {
		planTo = o.ErrOut
	}
	if err := output.Text.Write(planTo, plan); err != nil {
		return err
	}
	if o.Kube == nil && len(plan.Delete)+len(plan.Stay) == 0 {
		o.warn("nothing in the project carries this cluster ID; --list shows those that something does")
	}
	if o.dryRun {
		return o.format.Write(o.Out, teardown.Result{Plan: plan, Outcome: teardown.Planned, Remaining: plan.Delete})
	}
	if err := o.approve(ctx, plan); err != nil {
		return err
	}
	o.Progress = teardown.ProgressTo(o.ErrOut, plan)
	result, err := o.Run(ctx, plan)
	if err != nil {
		return err
	}
	return errors.Join(o.format.Write(o.Out, result), result.Err())
}

func (o *teardownOptions) connectToLiveCluster(ctx context.Context) error {
	s, err := o.connect(ctx)
	if err != nil {
		return orWithoutCluster(err, "If the cluster is gone, find its ID with --list, and pass --cluster-id.")
	}
	o.Rack, o.Kube, o.ClusterID, o.HasCCM = s.rack, s.kube, s.installed.ClusterID(), s.installed.CCM != nil
	if provider, ccm := s.installed.Provider, s.installed.CCM; provider != nil && ccm != nil && provider.ClusterID != ccm.ClusterID {
		return teardown.Refuse("the provider's cluster ID is %s, but the CCM's is %s. Give both charts the same oxide.clusterID", provider.ClusterID, ccm.ClusterID)
	}
	return teardown.CheckProvider(ctx, s.kube, s.installed.Provider)
}

func (o *teardownOptions) connectToGoneCluster(ctx context.Context) error {
	s, err := o.connectRack(ctx)
	if err != nil {
		return err
	}
	o.Rack = s.rack
	kube, err := o.dialKube(optionalKubeTimeout)
	if err == nil {
		if err := teardown.CheckGone(ctx, kube, o.ClusterID); err != nil || !o.DeleteVolumes {
			return err
		}
		o.Adopted, err = teardown.ReadAdopted(ctx, kube)
	}
	if errors.Is(err, teardown.ErrRefused) {
		return err
	} else if err != nil && o.DeleteVolumes {
		o.warn(fmt.Sprintf("no cluster could be asked whether it has adopted any of these disks (%v). If one has, and the disk is detached now, ITS DATA IS DELETED. "+
			"Run this with that cluster's kubeconfig to spare them", err))
	}
	return nil
}

func (o *teardownOptions) approve(ctx context.Context, plan teardown.Plan) error {
	if o.Kube == nil && !o.Force {
		if err := plan.CheckIdle(); err != nil {
			return err
		}
	}
	if o.yes || len(plan.Delete) == 0 {
		return nil
	}
	fmt.Fprintf(o.ErrOut, "Delete %s? This cannot be undone. Type yes to go on: ", teardown.Summary(plan.Delete))
	// A read cannot be cancelled, so it must not be what Ctrl-C waits for.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(o.In).ReadString('\n') // No input is no answer.
		answers <- strings.TrimSpace(line)
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		fmt.Fprintln(o.ErrOut)
		if !strings.EqualFold(answer, "yes") {
			return teardown.Refuse("the answer was not yes. In a script, pass --yes")
		}
		return nil
	}
}
