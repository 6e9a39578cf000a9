// Package nodedata says what a node holds that could exist nowhere else, and keeps it when the node is removed.
//
// A node holds data if it has a data disk that is not scratch, or if a bound PersistentVolume is tied to it. The disks
// are those that the rack has, and not those that the NodeClass lists today: an edit must not make them look absent.
// Whatever is in doubt counts as data, because that costs a wait, and the opposite mistake cannot be undone.
package nodedata

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/tiedvolume"
)

// disksAge is long because a node's disks never change, and the snapshot is never without this process's own.
const disksAge = 10 * time.Minute

// Data is what a node holds.
type Data struct {
	// Disks are those that must outlive the node. With Volumes that is all, as a volume may be a path on any.
	Disks []oxide.Disk
	// Volumes are the names of the PersistentVolumes that are tied to the node.
	Volumes []string
}

// Any reports whether the node holds data.
func (d Data) Any() bool { return len(d.Disks)+len(d.Volumes) > 0 }

// Inspector finds out what nodes hold.
type Inspector struct {
	Kube      client.Reader
	Inventory *inventory.Inventory
	ClusterID string
}

// View is the cluster at one moment. It is not safe for concurrent use.
type View struct {
	Inspector
	volumes map[string][]string
	classes map[string]declaration
}

// Look reads the cluster's cache, and sends no request to the rack. Volumes can also be tied to the extra claims,
// which may have left the cluster with their Nodes.
func (i Inspector) Look(ctx context.Context, extra ...karpv1.NodeClaim) (*View, error) {
	var volumes corev1.PersistentVolumeList
	if err := i.Kube.List(ctx, &volumes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	view := &View{Inspector: i, classes: map[string]declaration{}}
	if len(volumes.Items) == 0 {
		return view, nil
	}
	var nodes corev1.NodeList
	if err := i.Kube.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	var claims karpv1.NodeClaimList
	if err := i.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	view.volumes = tiedvolume.ByNode(volumes.Items, nodes.Items, slices.Concat(claims.Items, extra))
	return view, nil
}

// Volumes returns the names of the bound PersistentVolumes that are tied to a claim's node.
func (v *View) Volumes(claim *karpv1.NodeClaim) []string { return v.volumes[claim.Status.NodeName] }

// Data returns what a claim's node holds.
func (v *View) Data(ctx context.Context, claim *karpv1.NodeClaim) (Data, error) {
	scratch, err := v.Scratch(ctx, claim)
	if err != nil {
		return Data{}, err
	}
	// By name and not UID, which a claim that was restored from a backup has lost.
	disks, err := v.Inventory.Disks.Select(ctx, disksAge, func(disk oxide.Disk) bool {
		if !strings.Contains(disk.Description, claim.Name) {
			return false
		}
		mark, ours := ownership.Ours(disk.Description, v.ClusterID, ownership.NodeClaim)
		return ours && mark.Name == claim.Name
	})
	if err != nil {
		return Data{}, fmt.Errorf("listing disks: %w", err)
	}
	data := Data{Volumes: v.Volumes(claim)}
	for _, disk := range disks {
		mark, _ := ownership.ParseMark(disk.Description)
		if len(data.Volumes) > 0 || disk.Name != mark.BootDiskName() && !scratch.has(disk) {
			data.Disks = append(data.Disks, disk)
		}
	}
	return data, nil
}

// Scratch returns which of a claim's data disks are scratch. Store it on the claim, under AnnotationScratch.
func (v *View) Scratch(ctx context.Context, claim *karpv1.NodeClaim) (Scratch, error) {
	if claim.Spec.NodeClassRef == nil {
		return nil, nil
	}
	name := claim.Spec.NodeClassRef.Name
	declared, known := v.classes[name]
	if !known {
		nodeClass := &v1alpha1.OxideNodeClass{}
		if err := v.Kube.Get(ctx, client.ObjectKey{Name: name}, nodeClass); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading OxideNodeClass %s: %w", name, err)
		}
		declared = declarationOf(nodeClass)
		v.classes[name] = declared
	}
	return declared.scratchOf(claim), nil
}
