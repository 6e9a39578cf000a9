package rack_test

import (
	"net/url"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const noSled = "Insufficient capacity: Failed to place instance"

func TestQuotaIsChargedAtStartAndCreateHidesTheRefusal(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Quota.CPUs, cfg.OtherUsage.CPUs = 6, 2 })
	_, first := s.instance(object{"ncpus": 4})
	equal(t, "vCPUs used while stopped", s.State().Used.CPUs, 2)
	equal(t, "state", s.do("POST "+first+"/start", nil).is(202).text("run_state"), "starting")
	equal[any](t, "provisioned vCPUs", s.get("/v1/utilization").child("provisioned")["cpus"], 6.0)

	created, second := s.create("instances", instanceBody("second", object{"start": true}))
	equal(t, "state after a hidden refusal", created.text("run_state"), "stopped")
	s.do("POST "+second+"/start", nil).refuses(507, "InsufficientCapacity", "vCPU Limit Exceeded")
	equal(t, "quota refusals", s.Requests().Of("instance_start").WithResult("quota").Total(), 1)

	equal(t, "state", s.do("POST "+first+"/stop", nil).is(202).text("run_state"), "stopping")
	s.do("POST "+second+"/start", nil).is(202)
}

func TestSledShortageHidesQuotaShortage(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Quota.Memory, cfg.Sleds = rack.GiB, []rack.SledGroup{{CPUs: 16}} })
	_, large := s.instance(object{"ncpus": 17, "memory": 2 * gib})
	s.do("POST "+large+"/start", nil).refuses(507, "InsufficientCapacity", noSled)
	_, small := s.instance(object{"ncpus": 16, "memory": 2 * gib})
	s.do("POST "+small+"/start", nil).refuses(507, "InsufficientCapacity", "Memory Limit Exceeded")
}

func TestPlacementFollowsPlatformAndGroups(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.Sleds = []rack.SledGroup{{}, {CPUPlatform: "amd_turin"}}
		cfg.Groups = []rack.Group{{Name: "hard", Policy: "fail"}, {Name: "soft"}}
	})
	sledOf := func(overrides object) int {
		overrides["start"] = true
		id, _ := s.instance(overrides)
		inst, _ := s.Instance(id)
		return inst.Sled
	}
	for range 5 {
		equal(t, "sled for Turin", sledOf(object{"cpu_platform": "amd_turin_v2"}), 1)
	}
	for group, thirdIsPlaced := range map[string]bool{"hard": false, "soft": true} {
		member := object{"anti_affinity_groups": []string{group}}
		equal(t, "sum of two members' sleds", sledOf(member)+sledOf(member), 1)
		equal(t, "a third is placed in "+group, sledOf(member) >= 0, thirdIsPlaced)
	}
}

func TestGroupHoldsThirtyTwoMembers(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Groups = []rack.Group{{Name: "g"}} })
	member := object{"anti_affinity_groups": []string{"g"}}
	for range 32 {
		s.instance(member)
	}
	s.do("POST /v1/instances?project=$P", instanceBody("extra", member)).refuses(400, "InvalidRequest", "maximum allowed members (32)")
}

func TestLocalDisksPinAnInstanceToItsSled(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Sleds = []rack.SledGroup{{Count: 4, Drives: 1}} })
	local := func() object {
		return object{"type": "create", "name": newName(), "description": "", "size": gib, "disk_backend": object{"type": "local"}}
	}
	_, twoDisks := s.instance(object{"disks": []object{local(), local()}})
	s.do("POST "+twoDisks+"/start", nil).refuses(507, "InsufficientCapacity", noSled)

	id, path := s.instance(object{"disks": []object{local()}, "start": true})
	inst, _ := s.Instance(id)
	for range 8 {
		s.do("POST "+path+"/stop", nil).is(202)
		s.do("POST "+path+"/start", nil).is(202)
		again, _ := s.Instance(id)
		equal(t, "sled", again.Sled, inst.Sled)
	}
}

func TestRefusedCreateLeavesNothing(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Quota.Storage, cfg.Pools[0].Size = rack.GiB, 2 })
	ephemeral := []object{{"type": "ephemeral"}}
	s.do("POST /v1/instances?project=$P", instanceBody("a", object{"boot_disk": diskBody("a"), "disks": []object{diskBody("b")}, "external_ips": ephemeral})).
		refuses(507, "InsufficientCapacity", "Storage Limit Exceeded")
	equal(t, "leftovers", len(s.Leftovers()), 0)
	s.instance(object{"boot_disk": diskBody("a"), "external_ips": ephemeral})
}

func TestFourInstancesShareASNATAddress(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Pools[0].Size = 1 })
	var paths []string
	for range 4 {
		_, path := s.instance(nil)
		paths = append(paths, path)
	}
	s.do("POST /v1/instances?project=$P", instanceBody("fifth", nil)).refuses(507, "InsufficientCapacity", "No external IP addresses available")
	s.instance(object{"network_interfaces": object{"type": "default_ipv6"}})
	for _, path := range paths {
		s.do("DELETE "+path, nil).is(204)
	}
	s.floatingIP()
}

func TestFullSubnetIsABadRequest(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Subnets[0].IPv4 = "10.0.0.0/26" })
	for range 64 - 6 {
		s.instance(nil)
	}
	s.do("POST /v1/instances?project=$P", instanceBody("extra", nil)).refuses(400, "InvalidRequest", "No available IPv4 addresses for interface in subnet 'default'")
}

func TestPagingNICsByNameSkipsNamesakes(t *testing.T) {
	s := simulate(t)
	for range 3 {
		s.instance(object{"network_interfaces": object{"type": "default_dual_stack"}})
	}
	const nics = "/v1/vpc-subnets/default/network-interfaces?limit=2"
	for order, want := range map[string]int{"name_ascending": 0, "id_ascending": 1} {
		first := s.get(nics + "&vpc=default&project=$P&sort_by=" + order)
		second := s.get(nics + "&page_token=" + url.QueryEscape(first.text("next_page")))
		equal(t, "second page by "+order, len(second.list("items")), want)
	}
}

func TestDisksFromImagesAndSnapshots(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.Snapshots = []rack.Snapshot{{Name: "data", Size: 2 * rack.GiB}} })
	from := func(kind, id string, size int) response {
		return s.do("POST /v1/disks?project=$P", object{
			"name": newName(), "description": "", "size": size,
			"disk_backend": object{"type": "distributed", "disk_source": object{"type": kind, kind + "_id": id}},
		})
	}
	image, snapshot := s.get("/v1/images/ubuntu-k8s").text("id"), s.get("/v1/snapshots/data?project=$P").text("id")
	from("image", image, 3*gib).refuses(400, "InvalidRequest", "must be greater than or equal to image size")
	from("image", image, 1024*gib).refuses(400, "InvalidValue", "total size must be less than 1023 GiB")
	equal(t, "image_id", from("image", image, 4*gib).is(201).text("image_id"), image)
	equal(t, "snapshot_id", from("snapshot", snapshot, 2*gib).is(201).text("snapshot_id"), snapshot)
	equal(t, "storage used", s.State().Used.Storage, 8*rack.GiB)
}

func TestOmittedSSHKeysMeansAllOfThem(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.SSHKeys = []rack.SSHKey{{Name: "a"}, {Name: "b"}} })
	for want, keys := range [][]string{{}, {"a"}, nil} {
		id, _ := s.instance(object{"ssh_public_keys": keys})
		inst, _ := s.Instance(id)
		equal(t, "keys", len(inst.SSHKeys), want)
	}
}
