package placeholder

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func tcp(number int32) servicespec.Port { return servicespec.NewPort(number, "") }

func TestGroups(t *testing.T) {
	type frontends = []placement.Frontend
	on := func(ports ...servicespec.Port) placement.Frontend {
		return placement.Frontend{Ports: ports, Addresses: 1}
	}
	edge, routed := on(tcp(443)), on(tcp(443))
	edge.NodeSelector, routed.Routed = labels.SelectorFromSet(labels.Set{"role": "edge"}), true
	private, sibling := routed, routed
	private.Sources, sibling.Siblings = map[servicespec.Port][]netip.Prefix{tcp(443): {netip.MustParsePrefix("10.0.0.0/8")}}, "web"
	apart := func(count, addresses int) (all frontends) {
		for i := range int32(count) {
			all = append(all, placement.Frontend{Ports: []servicespec.Port{tcp(1000 + i)}, Addresses: addresses})
		}
		return all
	}
	for name, tc := range map[string]struct {
		services frontends
		want     []Group
	}{
		"no contest":           {frontends{on(tcp(80)), on(tcp(443)), on(servicespec.NewPort(443, "UDP"))}, nil},
		"the same contestants": {frontends{on(tcp(80), tcp(443)), on(tcp(443), tcp(80))}, []Group{{tcp(80), "", 2}}},
		"other contestants":    {frontends{on(tcp(80), tcp(443)), on(tcp(80), tcp(443)), on(tcp(443))}, []Group{{tcp(80), "", 2}, {tcp(443), "", 3}}},
		"selectors":            {frontends{edge, on(tcp(443)), edge}, []Group{{tcp(443), "", 1}, {tcp(443), "role=edge", 2}}},
		"no node would help":   {frontends{on(tcp(22)), on(tcp(22))}, nil},
		"a port is closed":     {frontends{on(tcp(22), tcp(443)), on(tcp(22), tcp(443))}, []Group{{tcp(443), "", 2}}},
		"routed":               {append(slices.Repeat(frontends{routed}, 32), edge), nil},
		"other sources":        {frontends{routed, private, private, on(tcp(443))}, []Group{{tcp(443), "", 2}}},
		"siblings":             {frontends{sibling, sibling, routed, sibling}, []Group{{Replicas: 3}}},
		"enough for siblings":  {frontends{sibling, sibling, on(tcp(80)), on(tcp(80))}, []Group{{tcp(80), "", 2}}},
		"a node's fill":        {apart(31, 1), nil},
		"one more":             {apart(32, 1), []Group{{Replicas: 2}}},
		"pairs":                {apart(31, 2), []Group{{Replicas: 3}}},
		"too many routed":      {slices.Repeat(frontends{routed}, 33), []Group{{Replicas: 2}}},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, Groups(tc.services, servicespec.PortRanges{{First: 22, Last: 22, Protocol: "TCP"}}, 31)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSyncWritesOnlyWhatDiffersAndOnlyItsOwn(t *testing.T) {
	kube := fake.NewSimpleClientset(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "theirs"}})
	settings := Settings{Namespace: "system", Image: "one"}
	sync := func(want []string, groups ...Group) {
		t.Helper()
		kube.ClearActions()
		if err := syncGroups(t.Context(), kube, settings, groups); err != nil {
			t.Fatal(err)
		}
		var writes []string
		for _, action := range kube.Actions()[1:] {
			writes = append(writes, action.GetVerb()+" "+action.GetResource().Resource)
		}
		if diff := cmp.Diff(want, writes); diff != "" {
			t.Fatal(diff)
		}
	}
	sync([]string{"create priorityclasses", "create deployments"}, Group{tcp(443), "role=edge", 2})
	sync(nil, Group{tcp(443), "role=edge", 2})
	sync([]string{"update deployments"}, Group{tcp(443), "role=edge", 3})
	settings.Image = "two"
	sync([]string{"update deployments"}, Group{tcp(443), "role=edge", 3})
	sync([]string{"delete deployments"})
}

func TestPlaceholdersGoWhereTheAddressesMay(t *testing.T) {
	got, err := NodeRequirements("role=edge,!spot,zone notin (a)")
	want := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelNodeExcludeBalancers, Operator: "DoesNotExist"},
		{Key: "role", Operator: "In", Values: []string{"edge"}},
		{Key: "spot", Operator: "DoesNotExist", Values: []string{}},
		{Key: "zone", Operator: "NotIn", Values: []string{"a"}},
	}
	if diff := cmp.Diff(want, NodeTerms(got)[0].MatchExpressions); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
