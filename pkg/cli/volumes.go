package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/volumes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func snapshotCommand(a *app) *cobra.Command {
	var claim subject
	var name string
	command := &cobra.Command{
		Use:   "snapshot (pvc/NAME | pvc NAME)",
		Short: "Take a snapshot of a claim's disk, and print a claim that starts from it",
		Long: `Take a snapshot of a claim's disk, and print a claim that starts from it.

A snapshot of a running disk is only crash-consistent, and is of that one disk alone. It counts
against the storage quota until you delete it. A repeat with the same --name takes no second one.`,
		Example: `  kubectl oxide snapshot pvc/data-db-0 -n shop --name before-upgrade > restore.yaml
  kubectl oxide snapshot pvc/data-db-0 -n shop | kubectl apply -f -`,
		Args: func(command *cobra.Command, args []string) (err error) {
			if claim, err = parseSubject(args); err != nil || claim.kind != claimKind {
				return errors.New("name one claim as pvc/NAME or pvc NAME, and its namespace with -n")
			}
			return invalidIfGiven(command, "name", problemsOfRackName)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context) error {
			return printManifests(ctx, a, func(s volumes.Session) (volumes.Manifests, error) {
				return s.Snapshot(ctx, types.NamespacedName{Namespace: a.namespace(), Name: claim.name}, name, a.clock.Now())
			})
		}),
	}
	command.Flags().StringVar(&name, "name", "", "Name of the snapshot; by default, from the claim and the time")
	return command
}

func adoptCommand(a *app) *cobra.Command {
	var adoption volumes.Adoption
	command := &cobra.Command{
		Use:   "adopt DISK --claim NAME",
		Short: "Print a PersistentVolume and a claim for an existing disk",
		Long: `Print a PersistentVolume and a claim for an existing disk, given by name or ID.

The volume is always Retain. Disks that one pod uses need the same --set. It changes nothing.`,
		Example: `  kubectl oxide adopt old-data --claim data-db-0 -n shop --set db-0 | kubectl apply -f -
  kubectl oxide adopt old-logs --claim logs-db-0 -n shop --set db-0 --fs-type xfs | kubectl apply -f -`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) != 1 || adoption.Claim.Name == "" {
				return errors.New("name one disk, and its claim with --claim")
			}
			if adoption.Disk = args[0]; !oxide.IsID(adoption.Disk) {
				if err := invalid("disk", adoption.Disk, problemsOfRackName); err != nil {
					return err
				}
			}
			return cmp.Or(
				invalidIfGiven(command, "claim", validation.IsDNS1123Subdomain), invalidIfGiven(command, "namespace", validation.IsDNS1123Label),
				invalidIfGiven(command, "set", validation.IsDNS1123Label), invalidIfGiven(command, "fs-type", validation.IsDNS1123Label),
				invalid("--storage-class", cmp.Or(adoption.StorageClass, "none"), validation.IsDNS1123Subdomain))
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context) error {
			adoption.Claim.Namespace = a.namespace()
			return printManifests(ctx, a, func(s volumes.Session) (volumes.Manifests, error) { return s.Adopt(ctx, adoption) })
		}),
	}
	flags := command.Flags()
	flags.StringVar(&adoption.Claim.Name, "claim", "", "Name of the new claim")
	flags.StringVar(&adoption.Set, "set", "", "Volume set, which all disks of one pod share; by default, a new one")
	flags.StringVar(&adoption.StorageClass, "storage-class", "", "StorageClass to name in both; by default, none")
	flags.StringVar(&adoption.FSType, "fs-type", "", "File system on the disk; by default, ext4")
	return command
}

// invalidIfGiven refuses an empty value too, which is likely an unset shell variable.
func invalidIfGiven(command *cobra.Command, name string, problemsOf func(string) []string) error {
	if flag := command.Flag(name); flag.Changed {
		return invalid("--"+name, flag.Value.String(), problemsOf)
	}
	return nil
}

func problemsOfRackName(name string) []string {
	if oxide.IsID(name) {
		return []string{"the rack would take it for an ID"}
	}
	return validation.IsDNS1035Label(name)
}

// printManifests keeps standard output for kubectl apply.
func printManifests(ctx context.Context, a *app, build func(volumes.Session) (volumes.Manifests, error)) error {
	s, err := a.connect(ctx)
	if err != nil {
		return err
	}
	manifests, err := build(volumes.Session{Rack: s.rack, Kube: s.kube, ClusterID: s.installed.ClusterID(), ProjectID: s.identity.Project.ID})
	if err != nil {
		return err
	}
	for _, note := range manifests.Notes {
		fmt.Fprintln(a.ErrOut, output.Plain(note))
	}
	for _, warning := range manifests.Warnings {
		a.warn(warning)
	}
	return manifests.Write(a.Out, a.format)
}
