package rack_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func (c client) moveDisk(verb, instancePath string, disk object) response {
	c.t.Helper()
	return c.do("POST "+instancePath+"/disks/"+verb, object{"disk": disk.text("id")})
}

func snapshotBody(disk object) object {
	return object{"name": newName(), "description": "", "disk": disk.text("id")}
}

func restoreBody(snapshot object, size int, readOnly bool) object {
	source := object{"type": "snapshot", "snapshot_id": snapshot.text("id"), "read_only": readOnly}
	return object{"name": newName(), "description": "", "size": size, "disk_backend": object{"type": "distributed", "disk_source": source}}
}

func TestBehaviourOfADiskThatMoves(t *testing.T) {
	c := anyRack(t)
	boot, _ := c.create("disks", diskBody(newName()))
	disk, diskPath := c.create("disks", diskBody(newName()))
	spare, _ := c.create("disks", diskBody(newName()))
	first, firstPath := c.instance(object{"boot_disk": object{"type": "attach", "name": boot.text("name")}})
	second, secondPath := c.instance(nil)

	equal(t, "holder", c.moveDisk("attach", firstPath, disk).is(202).child("state").text("instance"), first)
	c.do("POST "+firstPath+"/disks/attach", object{"disk": disk.text("name")}).is(202)
	equal(t, "disks", len(c.get(firstPath+"/disks").list("items")), 2)
	c.moveDisk("attach", secondPath, disk).refuses(400, "InvalidRequest", "disk is attached to another instance")
	c.moveDisk("detach", secondPath, disk).refuses(400, "InvalidRequest", "disk is attached to another instance")
	c.moveDisk("detach", firstPath, boot).refuses(409, "Conflict", "boot disk cannot be detached")

	c.do("POST "+firstPath+"/start", nil).is(202)
	c.await(firstPath, "running")
	c.moveDisk("attach", firstPath, disk).is(202)
	c.moveDisk("attach", firstPath, spare).refuses(400, "InvalidRequest", "cannot attach disk: instance is not fully stopped")
	c.moveDisk("detach", firstPath, disk).refuses(400, "InvalidRequest", "cannot detach disk: instance is not fully stopped")
	c.do("POST "+firstPath+"/stop", nil).is(202)
	c.await(firstPath, "stopped")

	equal(t, "state", c.moveDisk("detach", firstPath, disk).is(202).child("state").text("state"), "detached")
	c.moveDisk("detach", firstPath, disk).is(202)
	equal(t, "next holder", c.moveDisk("attach", secondPath, disk).is(202).child("state").text("instance"), second)
	c.do("DELETE "+firstPath, nil).is(204)
	equal(t, "holder once the first is gone", c.get(diskPath).child("state").text("instance"), second)
	c.do("DELETE "+secondPath, nil).is(204)
	equal(t, "state once both are gone", c.get(diskPath).child("state").text("state"), "detached")
}

func TestBehaviourOfSnapshots(t *testing.T) {
	c := anyRack(t)
	body := diskBody(newName())
	body["size"], body["disk_backend"] = 2*gib, object{"type": "distributed", "disk_source": object{"type": "blank", "block_size": 4096}}
	disk, diskPath := c.create("disks", body)
	request := snapshotBody(disk)
	snapshot, path := c.create("snapshots", request)
	equal(t, "state", snapshot.text("state"), "ready")
	equal(t, "disk", snapshot.text("disk_id"), disk.text("id"))
	equal(t, "size", snapshot["size"], disk["size"])
	c.do("POST /v1/snapshots?project=$P", request).refuses(400, "ObjectAlreadyExists", "already exists: snapshot")
	c.do("DELETE "+diskPath, nil).is(204)
	c.do("POST /v1/snapshots?project=$P", snapshotBody(disk)).refuses(404, "ObjectNotFound", "not found: disk")

	c.do("POST /v1/disks?project=$P", restoreBody(snapshot, gib, false)).refuses(400, "InvalidRequest", "must be greater than or equal to snapshot size")
	c.do("POST /v1/disks?project=$P", restoreBody(snapshot, 3*gib, true)).refuses(400, "InvalidRequest", "must be equal to source snapshot size")
	restored, restoredPath := c.create("disks", restoreBody(snapshot, 3*gib, false))
	equal(t, "block size", restored["block_size"], disk["block_size"])
	c.do("DELETE "+path, nil).is(204)
	c.do("DELETE "+path, nil).refuses(404, "ObjectNotFound", "not found: snapshot")
	equal(t, "source", c.get(restoredPath).text("snapshot_id"), snapshot.text("id"))
}

func TestAFailedInstanceGivesUpDisksAndTakesNone(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(nil)
	var disk object
	for range 12 {
		disk, _ = s.create("disks", diskBody(newName()))
		s.moveDisk("attach", path, disk).is(202)
	}
	extra, _ := s.create("disks", diskBody(newName()))
	s.moveDisk("attach", path, extra).refuses(400, "InvalidRequest", "cannot attach more than 12 disks to instance")
	must(t, s.ForceState(id, rack.Failed))
	s.moveDisk("detach", path, disk).is(202)
	s.moveDisk("attach", path, disk).refuses(400, "InvalidRequest", "cannot attach disk to instance in failed state")
}

func TestSnapshotsTakeQuotaAndContent(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Quota.Storage = 3 * rack.GiB })
	disk, _ := s.create("disks", diskBody(newName()))
	id, path := s.instance(nil)
	s.moveDisk("attach", path, disk).is(202)
	must(t, s.ForceState(id, rack.Running))
	s.OnCopy(func(rack.Copy) error { return errors.New("no space") })
	s.do("POST /v1/snapshots?project=$P", snapshotBody(disk)).is(500)

	var copies []rack.Copy
	s.OnCopy(func(c rack.Copy) error { copies = append(copies, c); return nil })
	snapshot, snapshotPath := s.create("snapshots", snapshotBody(disk))
	restored, _ := s.create("disks", restoreBody(snapshot, gib, true))
	s.do("POST /v1/snapshots?project=$P", snapshotBody(restored)).refuses(400, "InvalidRequest", "read-only disk")
	s.do("POST /v1/snapshots?project=$P", snapshotBody(disk)).refuses(507, "InsufficientCapacity", "Storage Limit Exceeded")
	want := []rack.Copy{{From: disk.text("id"), To: snapshot.text("id"), InstanceID: id}, {From: snapshot.text("id"), To: restored.text("id")}}
	if !slices.Equal(copies, want) {
		t.Errorf("the copies are %v, want %v", copies, want)
	}
	equal(t, "in the state", s.State().Snapshots[0],
		rack.DiskSnapshot{ID: snapshot.text("id"), Name: snapshot.text("name"), Project: s.Project(), Size: rack.GiB, DiskID: disk.text("id")})
	equal(t, "left over", slices.Contains(s.Leftovers(), "snapshot "+snapshot.text("name")), true)
	s.do("DELETE "+snapshotPath, nil).is(204)
	equal(t, "storage", s.State().Used.Storage, 2*rack.GiB)
}

func TestNoSnapshotOfALocalOrUnfinishedDisk(t *testing.T) {
	s := simulate(t)
	local, _ := s.create("disks", object{"name": "local", "description": "", "size": gib, "disk_backend": object{"type": "local"}})
	s.do("POST /v1/snapshots?project=$P", snapshotBody(local)).refuses(400, "InvalidRequest", "local storage disk")
	must(t, s.Stick(rack.Stuck{State: rack.Creating}))
	s.do("POST /v1/disks?project=$P", diskBody("slow")).is(504)
	s.do("POST /v1/snapshots?project=$P", snapshotBody(s.get("/v1/disks/slow?project=$P"))).is(503)
}
