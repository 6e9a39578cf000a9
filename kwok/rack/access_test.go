package rack_test

import (
	"strings"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestLostProjectAccessLooksLikeDeletion(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(nil)
	s.SetProjectAccess(false)
	s.do("GET "+path, nil).refuses(404, "ObjectNotFound", `not found: instance with id "`+id+`"`)
	s.do("GET /v1/instances?project=$P", nil).refuses(404, "ObjectNotFound", `not found: project with name "demo"`)
	s.SetProjectAccess(true)
	s.get(path)
}

func TestLookupByIDIsNotConfinedToTheProject(t *testing.T) {
	s := simulate(t)
	other, err := s.AddInstance(rack.InstanceSpec{Name: "theirs", Project: "other"})
	must(t, err)
	s.get("/v1/instances/" + other.ID)
	equal(t, "instances listed", len(s.get("/v1/instances?project=$P").list("items")), 0)
	s.do("POST /v1/instances/"+other.ID+"/stop", nil).is(403)
}

func TestRolesLimitOperations(t *testing.T) {
	s := simulate(t)
	limited := s.as(s.AddToken(rack.Roles{Project: rack.LimitedCollaborator}, time.Time{}))
	limited.instance(nil)
	limited.get("/v1/ip-pools/default")
	limited.do("GET /v1/ip-pools", nil).is(403)
	limited.do("GET /v1/images", nil).is(403)
	limited.do("GET /v1/images/"+s.State().Images[0].ID, nil).is(404)
	limited.do("PUT /v1/vpc-firewall-rules?vpc=default&project=$P", object{}).is(403)
	s.do("GET /v1/system/hardware/sleds", nil).is(403)
}

func TestTokenExpires(t *testing.T) {
	s := simulate(t)
	c := s.as(s.AddToken(rack.Roles{}, s.clock.Now().Add(time.Hour)))
	equal(t, "expiry", c.get("/v1/me/access-tokens").list("items")[0].text("time_expires"), "2026-01-01T01:00:00Z")
	s.clock.Step(time.Hour)
	c.do("GET /v1/me", nil).is(401)
}

func TestEveryListHasWhatWasDeclared(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.Roles.FleetViewer, cfg.Sleds = true, []rack.SledGroup{{}}
		cfg.Images = append(cfg.Images, rack.Image{Name: "own", Scope: "project"})
		cfg.Snapshots, cfg.SSHKeys, cfg.Groups = []rack.Snapshot{{Name: "s"}}, []rack.SSHKey{{Name: "k"}}, []rack.Group{{Name: "g"}}
		cfg.FixedNodes, cfg.FloatingIPs = []rack.FixedNode{{Name: "node"}}, []rack.Address{{Name: "ip", Instance: "node"}}
	})
	for _, path := range strings.Fields(`me/groups me/ssh-keys images images?project=$P snapshots?project=$P vpcs?project=$P
		vpc-subnets?project=$P&vpc=default ip-pools floating-ips?project=$P anti-affinity-groups?project=$P instances?project=$P
		instances/node/disks?project=$P system/hardware/sleds system/hardware/sleds/` + s.State().Sleds[0].ID + "/instances") {
		equal(t, path, len(s.get("/v1/"+path).list("items")), 1)
	}
	equal(t, "external IPs", len(s.get("/v1/instances/node/external-ips?project=$P").list("items")), 2)
	equal(t, "silo role", s.get("/v1/policy").list("role_assignments")[0].text("role_name"), "viewer")
	equal(t, "project role", s.get("/v1/projects/$P/policy").list("role_assignments")[0].text("role_name"), "collaborator")
	equal(t, "VPC", s.get("/v1/vpcs/default?project=$P").text("project_id"), s.get("/v1/projects/$P").text("id"))
}
