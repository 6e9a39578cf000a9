package nodeclass

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func TestStatusHoldsAllThatALaunchNeeds(t *testing.T) {
	f := newFixture(t, everything+"subnetSelectorTerms: [{vpc: default, name: nodes-b}, {vpc: default, name: nodes-*}, {vpc: other}]")
	f.reconcile()
	f.wantReady()
	f.wantImage("ubuntu-k8s")
	want := v1alpha1.OxideNodeClassStatus{
		Subnets:            []v1alpha1.ResolvedSubnet{{Name: "nodes-b", VPC: "default"}, {Name: "nodes-a", VPC: "default"}, {Name: "nodes-c", VPC: "other"}},
		DataDisks:          []v1alpha1.ResolvedDataDisk{{Name: "a"}, {Name: "b"}},
		SSHKeys:            []v1alpha1.ResolvedSSHKey{{Name: "operator"}},
		IPPools:            []v1alpha1.ResolvedIPPool{{Name: "default", Family: "IPv4"}, {Name: "six", Family: "IPv6"}},
		AntiAffinityGroups: []v1alpha1.ResolvedGroup{{Name: "apart", Hard: true}},
	}
	ignoreIDs := cmp.FilterPath(func(p cmp.Path) bool { return strings.HasSuffix(p.String(), "ID") }, cmp.Ignore())
	if diff := cmp.Diff(want, f.class.Status, ignoreIDs, cmpopts.IgnoreFields(want, "Image", "Conditions")); diff != "" {
		t.Fatal(diff)
	}
	if disks := f.class.Status.DataDisks; disks[0].ImageID == "" || disks[1].SnapshotID == "" {
		t.Errorf("the disks' sources are %+v", disks)
	}
}

func TestImageSelectors(t *testing.T) {
	for terms, want := range map[string]string{
		"[{name: '*'}]":                           "ubuntu-k8s-a",
		"[{name: ubuntu-k8s}]":                    "ubuntu-k8s",
		"[{name: 'ubuntu-k8s-?'}]":                "ubuntu-k8s-a",
		"[{name: '*', scope: project}]":           "tools",
		"[{os: debian, version: '13'}]":           "tools",
		"[{name: ubuntu-k8s}, {name: '*-k8s-z'}]": "ubuntu-k8s-z",
	} {
		f := newFixture(t, "imageSelectorTerms: "+terms)
		f.addImage("ubuntu-k8s-z")
		f.addImage("ubuntu-k8s-a")
		f.reconcile()
		f.wantImage(want)
	}
}

func TestSelectingTheSameThingsByIDIsNotDrift(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	claim, before := f.launch("a"), f.class.Status
	f.addImage("ubuntu-k8s-newer")
	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) {
		spec.ImageSelectorTerms = []v1alpha1.ImageSelectorTerm{{ID: before.Image.ID}}
		spec.SubnetSelectorTerms = []v1alpha1.SubnetSelectorTerm{{ID: before.Subnets[0].ID}}
	})
	f.wantReady()
	if reason := drift.Reason(f.class, claim); reason != "" || len(f.class.Status.Subnets) != 1 {
		t.Errorf("drift is %q with the status %+v", reason, f.class.Status)
	}
}

func TestEachMistakeHasAConditionThatSaysWhatToDo(t *testing.T) {
	for _, test := range []struct{ spec, condition, text string }{
		{"imageSelectorTerms: [{name: rocky}]", v1alpha1.ConditionImageReady, "Images searched: tools, ubuntu-k8s."},
		{"imageSelectorTerms: [{os: debian, version: '12'}]", v1alpha1.ConditionImageReady, "ImageNotFound"},
		{"imageSelectorTerms: [{name: tools}]\nbootDisk: {size: 9Gi}", v1alpha1.ConditionImageReady, "at least 10Gi"},
		{"subnetSelectorTerms: [{vpc: none}]", v1alpha1.ConditionSubnetsReady, "VPCs: default, other."},
		{"subnetSelectorTerms: [{vpc: other, name: default}]", v1alpha1.ConditionSubnetsReady, "other/nodes-c"},
		{"dataDisks: [{name: a, size: 20Gi, image: none}]", v1alpha1.ConditionDataDisksReady, "no image none"},
		{"dataDisks: [{name: a, size: 20Gi, snapshot: none}]", v1alpha1.ConditionDataDisksReady, "snapshots: models"},
		{"dataDisks: [{name: a, size: 2Gi, snapshot: models}]", v1alpha1.ConditionDataDisksReady, "at least 10Gi"},
		{"sshKeys: [{name: none}]", v1alpha1.ConditionSSHKeysReady, "keys: operator"},
		{"sshKeys: [{publicKey: ssh-ed25519 AAAA}]", v1alpha1.ConditionSSHKeysReady, "sshKeys[0].publicKey"},
		{"network: {ephemeralIPs: [{family: IPv4, pool: six}]}", v1alpha1.ConditionIPPoolsReady, "no IPv4 pool six"},
		{"network: {ipFamilies: [IPv6], ephemeralIPs: [{family: IPv6}]}", v1alpha1.ConditionIPPoolsReady, "no default IPv6 pool"},
		{"sledSpread: {policy: Groups, groups: [none]}", v1alpha1.ConditionAntiAffinityGroupsReady, "groups: apart"},
		{`userData: "#cloud-config\nruncmd: ["`, v1alpha1.ConditionBootstrapReady, "InvalidUserData"},
		{`userData: "#!/bin/sh\n#` + strings.Repeat("x", 32000) + `"`, v1alpha1.ConditionBootstrapReady, "UserDataTooLarge"},
		{"kubelet: {systemReserved: {ephemeral-storage: 50Gi}}", v1alpha1.ConditionBootstrapReady, "no ephemeral-storage"},
	} {
		f := newFixture(t, test.spec)
		f.reconcile()
		f.wantCondition(test.condition, metav1.ConditionFalse, test.text)
		f.wantCondition("Ready", metav1.ConditionFalse, test.condition)
		f.recorder.Want(t, f.class.StatusConditions().Get(test.condition).Reason, "")
	}
}

func TestSecretsComeOnlyFromTheProvidersNamespace(t *testing.T) {
	f := newFixture(t, "userDataSecretRef: {name: setup, key: data}")
	f.addSecret("default", "setup", "#!/bin/sh\n")
	wait := f.reconcile()
	f.wantCondition(v1alpha1.ConditionBootstrapReady, metav1.ConditionFalse, "namespace karpenter")
	if wait > minRetry {
		t.Errorf("a fresh mistake is looked at again after %s", wait)
	}
	f.addSecret("karpenter", "setup", "#!/bin/sh\n")
	f.later(wait)
	f.wantReady()
}

func TestTroubleWithTheAPIChangesNothing(t *testing.T) {
	troubles := map[string]func(*fixture){
		"lost project":   func(f *fixture) { f.Rack.SetProjectAccess(false) },
		"revoked token":  func(f *fixture) { f.must(f.Rack.RevokeToken(f.Rack.Token())) },
		"lost silo role": func(f *fixture) { f.must(f.Rack.SetRoles(f.Rack.Token(), rack.Roles{Project: "collaborator"})) },
	}
	for skip := range 16 {
		troubles[fmt.Sprint("503 after ", skip)] = func(f *fixture) {
			f.must(f.Rack.Inject(rack.Fault{Skip: skip, Status: http.StatusServiceUnavailable}))
		}
	}
	for name, trouble := range troubles {
		f := newFixture(t, everything)
		f.reconcile()
		f.wantReady()
		before := f.class.DeepCopy()
		trouble(f)
		f.restart()
		f.later(time.Hour)
		if diff := cmp.Diff(before, f.class); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestEditDuringAnOutageWaitsForTheRack(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	claim := f.launch("a")
	f.Rack.SetProjectAccess(false)
	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.ImageSelectorTerms[0].Name = "tools" })
	f.wantCondition(v1alpha1.ConditionImageReady, metav1.ConditionUnknown, "AccessDenied")
	f.wantImage("ubuntu-k8s")
	if f.class.IsResolved() || drift.Reason(f.class, claim) != "" {
		t.Error("the old image passes for an answer to the new spec")
	}
	f.Rack.SetProjectAccess(true)
	f.later(minRetry)
	if reason := drift.Reason(f.class, claim); reason != drift.Image {
		t.Errorf("drift is %q", reason)
	}
}

func TestIdleLoadDoesNotGrowWithNodeClasses(t *testing.T) {
	f := newFixture(t, "")
	classes := []*v1alpha1.OxideNodeClass{f.class, f.add("second", ""), f.add("third", "")}
	const period, step = 5 * time.Minute, 10 * time.Second
	for elapsed := time.Duration(0); elapsed <= period; elapsed += step {
		for _, f.class = range classes {
			f.reconcile()
		}
		if elapsed == 0 {
			f.Rack.ResetRequests()
		}
		f.Clock.Step(step)
	}
	if rate := float64(f.Rack.Requests().Total()) / period.Seconds(); rate == 0 || rate > 0.15 {
		t.Errorf("%.3f requests a second", rate)
	}
}
