package ipam

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

func mark(cluster string, service int) ownership.Mark {
	return ownership.Mark{Cluster: cluster, Kind: ownership.Service, Name: fmt.Sprint("ns/s", service), UID: types.UID(fmt.Sprint("uid", service))}
}

func TestNames(t *testing.T) {
	long := servicespec.LegacyName("kubernetes", strings.Repeat("n", 51), "web")
	if want := "kubernetes-" + strings.Repeat("n", 51); long != want {
		t.Errorf("got %s, want %s", long, want)
	}
	for _, legacy := range []string{long, "1st-cluster-ns-web"} {
		var existing []Address
		names := sets.New[string]()
		for range 3 {
			name := NewName(Frontend{Owner: mark("here", 0), LegacyName: legacy}, existing)
			if names.Has(name) || len(validation.IsDNS1035Label(name)) > 0 {
				t.Fatalf("the rack would refuse %s", name)
			}
			names.Insert(name)
			existing = append(existing, Address{Name: name})
		}
	}
}

func drawAddresses(t *rapid.T) []Address {
	descriptions := []string{
		"", servicespec.LegacyDescription, mark("here", 0).String(), mark("here", 1).String(), mark("here", 9).String(),
		mark("there", 0).String(), Released(mark("here", 0)).String(),
	}
	ips := make([]Address, 4)
	for i := range ips {
		ips[i] = Address{
			ID: fmt.Sprint("id", i), Name: fmt.Sprint("ip", i), Description: rapid.SampledFrom(descriptions).Draw(t, "description"),
			IP:         netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}),
			InstanceID: rapid.SampledFrom([]string{"", "node", "outsider"}).Draw(t, "instance"),
		}
	}
	return ips
}

func drawFrontends(t *rapid.T, ips []Address) []Frontend {
	some := rapid.SampledFrom(ips)
	frontends := make([]Frontend, 3)
	for f := range frontends {
		target := some.Draw(t, "target")
		requests := []servicespec.Request{{Version: oxide.IPv4}, {Name: target.Name}, {IP: target.IP, Version: oxide.IPv4}}
		frontends[f] = Frontend{
			Owner: mark("here", f), LegacyName: some.Draw(t, "legacy").Name, Terminating: rapid.Bool().Draw(t, "terminating"),
			Requests: []servicespec.Request{rapid.SampledFrom(requests).Draw(t, "request")},
		}
		frontends[f].Frozen, frontends[f].Owner.Keep = frontends[f].Terminating, rapid.Bool().Draw(t, "keep")
		if rapid.Bool().Draw(t, "shows") {
			frontends[f].Shown = []netip.Addr{some.Draw(t, "shown").IP}
		}
	}
	return frontends
}

func TestNoServiceIsGivenAnothersAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ips := drawAddresses(t)
		frontends := drawFrontends(t, ips)
		policy := Policy{Borrowable: rapid.SampledFrom([][]string{nil, {"ip0"}, {"*"}}).Draw(t, "borrowable"), Nodes: sets.New("node")}
		given := sets.New[string]()
		for f, assignment := range Assign(ips, frontends, policy) {
			for _, held := range assignment.All() {
				if given.Has(held.ID) {
					t.Fatalf("%s is given twice", held.Name)
				}
				given.Insert(held.ID)
				if why := whyNot(frontends[f], held); why != "" {
					t.Fatalf("frontend %d has %s, which %s", f, held.Name, why)
				}
			}
		}
	})
}

func whyNot(frontend Frontend, held Address) string {
	owner, marked := ownership.ParseMark(held.Description)
	shown := len(frontend.Shown) > 0 && frontend.Shown[0] == held.IP
	switch {
	case frontend.Owner.Owns(held.Description):
		return ""
	case marked && !IsReleased(owner):
		return "is marked as another's"
	case held.InstanceID == "outsider":
		return "is in use outside the cluster"
	case held.Borrowed:
		return ""
	case marked && (!frontend.Owner.Keep || owner.Name != frontend.Owner.Name):
		return "is kept, and could now be freed or lost to its Service"
	case !marked && !shown:
		return "is adopted though the status does not show it"
	}
	return ""
}
