package rack_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
)

// These tests also run against a real rack, so they change only what they create and assume no empty project.

func TestBehaviourOfTokensAndVersions(t *testing.T) {
	c := anyRack(t)
	c.as("").get("/v1/ping")
	c.as("oxide-token-00").do("GET /v1/me", nil).refuses(401, "Unauthorized", "credentials missing or invalid")
	c.version = "2999010100.0.0"
	c.do("GET /v1/me", nil).refuses(400, "", "server does not support this API version: 2999010100.0.0")
	c.version = "newest"
	c.do("GET /v1/me", nil).is(400)
	c.version = "2026032500.0.0"
	c.get("/v1/me")
}

func TestBehaviourOfNamesAndIDs(t *testing.T) {
	c := anyRack(t)
	name, missing := newName(), uuid.NewString()
	_, path := c.create("instances", instanceBody(name, nil))

	c.get("/v1/instances/" + name + "?project=$P")
	c.do("GET /v1/instances/"+name, nil).refuses(400, "InvalidRequest", "instance should either be UUID or project should be specified")
	c.do("GET "+path+"?project=$P", nil).refuses(400, "InvalidRequest", "when providing instance as an ID project should not be specified")
	c.do("GET /v1/instances/"+missing, nil).refuses(404, "ObjectNotFound", `not found: instance with id "`+missing+`"`)
	c.do("GET /v1/instances/"+name+"?project="+name, nil).refuses(404, "ObjectNotFound", `not found: project with name "`+name+`"`)
	c.do("POST /v1/instances?project=$P", instanceBody(name, nil)).refuses(400, "ObjectAlreadyExists", `already exists: instance "`+name+`"`)
	c.offSpec().do("GET /v1/instances/Not_A_Name?project=$P", nil).refuses(400, "", "bad parameter in URL path")
	c.offSpec().do("GET /v1/no-such-thing", nil).refuses(404, "", "Not Found")
	c.offSpec().do("PATCH /v1/instances", nil).refuses(405, "", "Method Not Allowed")
}

func TestBehaviourOfBadInstances(t *testing.T) {
	for name, tc := range map[string]struct {
		overrides     object
		code, message string
	}{
		"upper-case name":  {object{"name": "rackTest"}, "", "unable to parse JSON body"},
		"bad hostname":     {object{"hostname": "a_b"}, "", "unable to parse JSON body"},
		"null for a list":  {object{"disks": nil}, "", "unable to parse JSON body"},
		"too much data":    {object{"user_data": make([]byte, 32769)}, "", "unable to parse JSON body"},
		"too many vCPUs":   {object{"ncpus": 255}, "InvalidRequest", "cannot have more than 254 vCPUs per instance"},
		"fractional GiB":   {object{"memory": gib * 3 / 2}, "InvalidValue", "memory must be divisible by 1 GiB"},
		"no NICs to make":  {object{"network_interfaces": object{"type": "create", "params": []object{}}}, "InvalidRequest", "All interfaces must be in the same VPC"},
		"body above 1 MiB": {object{"description": strings.Repeat("x", 1<<20)}, "", "request body exceeded maximum size"},
	} {
		t.Run(name, func(t *testing.T) {
			c := anyRack(t).offSpec()
			reply := c.do("POST /v1/instances?project=$P", instanceBody(newName(), tc.overrides))
			if reply.status == 201 {
				c.deleteAtEnd("/v1/instances/" + reply.body.text("id"))
			}
			reply.refuses(400, tc.code, tc.message)
		})
	}
}

func TestBehaviourOfPagingEndsWithAnEmptyPage(t *testing.T) {
	c := anyRack(t)
	var made []string
	for range 3 {
		disk, _ := c.create("disks", diskBody(newName()))
		made = append(made, disk.text("name"))
	}
	for _, order := range []string{"name_ascending", "name_descending", "id_ascending"} {
		var seen []string
		page := c.get("/v1/disks?project=$P&limit=2&sort_by=" + order)
		for len(page.list("items")) > 0 {
			for _, disk := range page.list("items") {
				seen = append(seen, disk.text("name"))
			}
			page = c.get("/v1/disks?limit=2&page_token=" + url.QueryEscape(page.text("next_page")))
		}
		equal(t, "next_page of the empty page", page["next_page"], nil)
		seen = slices.DeleteFunc(seen, func(name string) bool { return !slices.Contains(made, name) })
		equal(t, "disks seen by "+order, len(seen), len(made))
		if order == "name_descending" {
			slices.Reverse(seen)
		}
		equal(t, "sorted by "+order, order == "id_ascending" || slices.IsSorted(seen), true)
	}
	c.offSpec().do("GET /v1/disks?project=$P&limit=0", nil).is(400)
}

func TestBehaviourOfAnInstancesLife(t *testing.T) {
	c := anyRack(t)
	created, path := c.create("instances", instanceBody(newName(), object{"boot_disk": diskBody(newName())}))
	disk := "/v1/disks/" + created.text("boot_disk_id")
	c.deleteAtEnd(disk)
	c.deleteAtEnd(path)
	equal(t, "state", created.text("run_state"), "stopped")
	equal(t, "the disk's holder", c.get(disk).child("state").text("instance"), created.text("id"))
	c.do("DELETE "+disk, nil).refuses(400, "InvalidRequest", `disk cannot be deleted in state "attached"`)
	c.do("POST "+path+"/reboot", nil).refuses(400, "InvalidRequest", "cannot reboot an instance in state stopped")
	c.do("POST "+path+"/stop", nil).is(202)

	c.do("POST "+path+"/start", nil).is(202)
	c.await(path, "running")
	c.do("POST "+path+"/start", nil).is(202)
	c.do("DELETE "+path, nil).refuses(400, "InvalidRequest", "instance is running or has not yet fully stopped")
	c.do("POST "+path+"/stop", nil).is(202)
	c.await(path, "stopped")

	c.do("DELETE "+path, nil).is(204)
	c.do("DELETE "+path, nil).refuses(404, "ObjectNotFound", "not found: instance")
	equal(t, "the disk's state", c.get(disk).child("state").text("state"), "detached")
	c.do("DELETE "+disk, nil).is(204)
}

func TestBehaviourOfALeftoverDiskUndoesTheCreate(t *testing.T) {
	c := anyRack(t)
	name, fresh := newName(), newName()
	c.create("disks", diskBody(name))
	c.do("POST /v1/instances?project=$P", instanceBody(name, object{"boot_disk": diskBody(fresh), "disks": []object{diskBody(name)}})).
		refuses(400, "ObjectAlreadyExists", `already exists: disk "`+name+`"`)
	c.do("GET /v1/instances/"+name+"?project=$P", nil).is(404)
	c.do("GET /v1/disks/"+fresh+"?project=$P", nil).is(404)
}

func TestBehaviourOfNICsAndSNAT(t *testing.T) {
	c := anyRack(t)
	id, path := c.instance(nil)
	nic := c.get("/v1/network-interfaces?instance=" + id).list("items")[0]
	equal(t, "name", nic.text("name"), "net0")
	equal(t, "stack", nic.child("ip_stack").text("type"), "v4")
	subnet := "/v1/vpc-subnets/" + nic.text("subnet_id")
	all := c.get(subnet + "/network-interfaces?sort_by=id_ascending&limit=10000").list("items")
	equal(t, "in its subnet's list", slices.ContainsFunc(all, func(n object) bool { return n.text("instance_id") == id }), true)
	c.do("GET "+subnet+"?project=$P", nil).refuses(400, "InvalidRequest", "when providing subnet as an ID")

	external := c.get(path + "/external-ips")
	equal(t, "next_page", external["next_page"], nil)
	equal(t, "kind", external.list("items")[0].text("kind"), "snat")
}

func TestBehaviourOfFloatingIPs(t *testing.T) {
	c := anyRack(t)
	first, _ := c.instance(nil)
	second, secondPath := c.instance(nil)
	ip := c.floatingIP()

	c.do("POST "+ip+"/detach", nil).is(202)
	equal(t, "holder", c.attach(ip, first).is(202).text("instance_id"), first)
	c.attach(ip, first).is(202)
	c.attach(ip, second).refuses(400, "InvalidRequest", "while still attached to another")
	c.do("DELETE "+ip, nil).refuses(400, "InvalidRequest", "Floating IP cannot be deleted while attached to an instance")
	equal(t, "description", c.do("PUT "+ip, object{"description": "changed"}).is(200).text("description"), "changed")

	c.do("POST "+ip+"/detach", nil).is(202)
	c.attach(ip, second).is(202)
	c.do("DELETE "+secondPath, nil).is(204)
	equal(t, "holder after its deletion", c.get(ip)["instance_id"], nil)

	c.do("POST /v1/floating-ips?project=$P", object{
		"name": newName(), "description": "", "address_allocator": object{"type": "explicit", "ip": c.get(ip).text("ip")},
	}).refuses(400, "InvalidRequest", "Requested external IP address not available")
}

func TestBehaviourOfAntiAffinityGroups(t *testing.T) {
	c := anyRack(t)
	group, path := c.create("anti-affinity-groups", object{"name": newName(), "description": "", "policy": "allow", "failure_domain": "sled"})
	id, _ := c.instance(object{"anti_affinity_groups": []string{group.text("name"), group.text("id")}})
	members := c.get(path + "/members").list("items")
	equal(t, "members", len(members), 1)
	equal(t, "member", members[0].child("value").text("id"), id)
	c.do("DELETE "+path, nil).is(204)
	c.do("POST /v1/instances?project=$P", instanceBody(newName(), object{"anti_affinity_groups": []string{group.text("name")}})).
		refuses(404, "ObjectNotFound", "not found: anti-affinity-group")
}

func TestBehaviourOfSiloImages(t *testing.T) {
	c := anyRack(t)
	images := c.get("/v1/images").list("items")
	if len(images) == 0 {
		t.Skip("the silo has no image")
	}
	image := images[0]
	equal(t, "project_id", image["project_id"], nil)
	c.get("/v1/images/" + image.text("name"))
	c.get("/v1/images/" + image.text("id"))
	c.do("GET /v1/images/"+image.text("id")+"?project=$P", nil).is(400)
	for _, other := range c.get("/v1/images?project=$P").list("items") {
		equal(t, "a silo image is in the project's list", other.text("id") == image.text("id"), false)
	}
}
