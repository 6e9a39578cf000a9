package nodeclass

import (
	"context"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func resolveDataDisks(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass) error {
	var resolved []v1alpha1.ResolvedDataDisk
	for _, disk := range nodeClass.Spec.DataDisks {
		source := v1alpha1.ResolvedDataDisk{Name: disk.Name}
		var size int64
		var err error
		switch {
		case disk.Image != "":
			source.ImageID, size, err = diskImage(ctx, l, disk)
		case disk.Snapshot != "":
			source.SnapshotID, size, err = diskSnapshot(ctx, l, disk)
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
	nodeClass.Status.DataDisks = resolved
	return nil
}

func diskImage(ctx context.Context, l *lookups, disk v1alpha1.DataDisk) (id string, size int64, err error) {
	var searched []oxide.Image
	for _, scope := range []oxide.ImageScope{oxide.ProjectImages, oxide.SiloImages} {
		images, err := l.listImages(ctx, scope)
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

func diskSnapshot(ctx context.Context, l *lookups, disk v1alpha1.DataDisk) (id string, size int64, err error) {
	snapshots, err := l.snapshots.get(ctx, l, "", l.rack.SnapshotList)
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
