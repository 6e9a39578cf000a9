package nodeclass

import (
	"context"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func (p *pass) dataDisks(ctx context.Context) error {
	var resolved []v1alpha1.ResolvedDataDisk
	for _, disk := range p.nodeClass.Spec.DataDisks {
		source := v1alpha1.ResolvedDataDisk{Name: disk.Name}
		var size int64
		var err error
		switch {
		case disk.Image != "":
			source.ImageID, size, err = p.diskImage(ctx, disk)
		case disk.Snapshot != "":
			source.SnapshotID, size, err = p.diskSnapshot(ctx, disk)
		default:
			continue
		}
		if err != nil {
			return err
		}
		if disk.Size.Value() < size {
			return problemf("DataDiskTooSmall", "Data disk %s is smaller than its source. Raise its size to at least %dGi.", disk.Name, wholeGiB(size))
		}
		resolved = append(resolved, source)
	}
	p.nodeClass.Status.DataDisks = resolved
	return nil
}

func (p *pass) diskImage(ctx context.Context, disk v1alpha1.DataDisk) (id string, size int64, err error) {
	var searched []oxide.Image
	for _, scope := range []oxide.ImageScope{oxide.ProjectImages, oxide.SiloImages} {
		images, err := p.listImages(ctx, scope)
		if err != nil {
			return "", 0, fmt.Errorf("listing the %s's images: %w", scope, err)
		}
		if image, ok := find(images, disk.Image); ok {
			return image.ID, image.Size, nil
		}
		searched = append(searched, images...)
	}
	return "", 0, problemf("DiskSourceNotFound", "There is no image %s for data disk %s. Upload it or name another. Images: %s.", disk.Image, disk.Name, choices(searched))
}

func (p *pass) diskSnapshot(ctx context.Context, disk v1alpha1.DataDisk) (id string, size int64, err error) {
	snapshots, err := p.memos.snapshots.get(ctx, p, "", p.Rack.SnapshotList)
	if err != nil {
		return "", 0, fmt.Errorf("listing snapshots: %w", err)
	}
	snapshot, ok := find(snapshots, disk.Snapshot)
	if !ok {
		return "", 0, problemf("DiskSourceNotFound", "There is no snapshot %s for data disk %s. Take it or name another. The project's snapshots: %s.", disk.Snapshot, disk.Name, choices(snapshots))
	}
	if snapshot.State != "ready" {
		return "", 0, problemf("SnapshotNotReady", "Snapshot %s of data disk %s is %s. Wait until it is ready, or name another.", snapshot.Name, disk.Name, snapshot.State)
	}
	return snapshot.ID, snapshot.Size, nil
}
