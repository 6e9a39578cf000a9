package placeholder

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func tcp(number int32) servicespec.Port { return servicespec.NewPort(number, "") }

func TestGroups(t *testing.T) {
	on := func(ports ...servicespec.Port) servicespec.Spec { return servicespec.Spec{Ports: ports} }
	edge := servicespec.Spec{Ports: []servicespec.Port{tcp(443)}, NodeSelector: labels.SelectorFromSet(labels.Set{"role": "edge"})}
	for name, tc := range map[string]struct {
		services []servicespec.Spec
		want     []Group
	}{
		"no contest":           {[]servicespec.Spec{on(tcp(80)), on(tcp(443)), on(servicespec.NewPort(443, "UDP"))}, nil},
		"the same contestants": {[]servicespec.Spec{on(tcp(80), tcp(443)), on(tcp(443), tcp(80))}, []Group{{tcp(80), "", 2}}},
		"other contestants":    {[]servicespec.Spec{on(tcp(80), tcp(443)), on(tcp(80), tcp(443)), on(tcp(443))}, []Group{{tcp(80), "", 2}, {tcp(443), "", 3}}},
		"selectors":            {[]servicespec.Spec{edge, on(tcp(443)), edge}, []Group{{tcp(443), "", 1}, {tcp(443), "role=edge", 2}}},
		"no node would help":   {[]servicespec.Spec{on(tcp(22), tcp(443)), on(tcp(443))}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, Groups(tc.services, servicespec.PortRanges{{First: 22, Last: 22, Protocol: "TCP"}})); diff != "" {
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
	got, err := nodeRequirements("role=edge,!spot,zone notin (a)")
	want := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelNodeExcludeBalancers, Operator: "DoesNotExist"},
		{Key: "role", Operator: "In", Values: []string{"edge"}},
		{Key: "spot", Operator: "DoesNotExist", Values: []string{}},
		{Key: "zone", Operator: "NotIn", Values: []string{"a"}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
