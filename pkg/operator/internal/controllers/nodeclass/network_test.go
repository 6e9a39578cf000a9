package nodeclass

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

// renamedVPC lists the VPC "default" as "prod".
type renamedVPC struct{ http.RoundTripper }

func (r renamedVPC) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.RoundTripper.RoundTrip(request)
	if err != nil || !strings.HasSuffix(request.URL.Path, "/v1/vpcs") {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"name":"default"`), []byte(`"name":"prod"`)))), -1
	return response, err
}

func (f *fixture) renameVPC() {
	var err error
	f.controller.memos.rack, err = oxide.New(oxide.Config{Host: "http://127.0.0.1", Token: oxide.Token(f.Rack.Token()), Project: f.Rack.Project()},
		oxide.WithTransport(renamedVPC{racktest.Transport(f.t, f.Rack)}))
	f.must(err)
	f.later(time.Minute)
}

func TestANodeClassThatSelectsByIDFollowsARenamedVPC(t *testing.T) {
	for _, byVPC := range []bool{false, true} {
		f := newFixture(t, "")
		f.reconcile()
		vpcs, err := f.Client.VPCList(t.Context())
		f.must(err)
		term := v1alpha1.SubnetSelectorTerm{ID: f.class.Status.Subnets[0].ID}
		if vpc, _ := find(vpcs, "default"); byVPC {
			term = v1alpha1.SubnetSelectorTerm{VPC: vpc.ID, Name: "default"}
		}
		f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.SubnetSelectorTerms[0] = term })
		claim := f.launch("a")
		f.renameVPC()
		f.wantReady()
		if reason := drift.Reason(f.class, claim); reason != "" || f.class.Status.Subnets[0].VPC != "prod" {
			t.Errorf("with %+v, drift is %q and the subnets are %+v", term, reason, f.class.Status.Subnets)
		}
	}
}

func TestANodeClassThatNamesARenamedVPCSaysSoAndDriftsNoNode(t *testing.T) {
	for _, terms := range []string{"[{vpc: default, name: default}]", "[{vpc: default, name: default}, {vpc: other}]"} {
		f := newFixture(t, "subnetSelectorTerms: "+terms)
		f.reconcile()
		claim := f.launch("a")
		f.renameVPC()
		f.later(time.Hour)
		f.wantCondition(v1alpha1.ConditionSubnetsReady, metav1.ConditionFalse, "VPCRenamed: VPC default has been renamed to prod")
		before := drift.Reason(f.class, claim)
		f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.SubnetSelectorTerms[0].VPC = "prod" })
		f.wantReady()
		if after := drift.Reason(f.class, claim); before != "" || after != "" {
			t.Errorf("%s: drift is %q, and %q after the edit", terms, before, after)
		}
	}
}

func TestIPv6WithNoExternalAddressWarnsAndStillLaunches(t *testing.T) {
	f := newFixture(t, "network: {ipFamilies: [IPv4, IPv6], ephemeralIPs: [{family: IPv4}]}")
	f.reconcile()
	f.wantReady()
	f.wantCondition(v1alpha1.ConditionIPv6Outbound, metav1.ConditionFalse, "reach nothing outside the VPC over IPv6")

	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.Network.EphemeralIPs[0].Family = "IPv6" })
	f.wantCondition(v1alpha1.ConditionIPv6Outbound, metav1.ConditionTrue, "")

	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.Network = v1alpha1.Network{} })
	if left := f.class.StatusConditions().Get(v1alpha1.ConditionIPv6Outbound); left != nil {
		t.Errorf("a NodeClass without IPv6 has %+v", left)
	}
}
