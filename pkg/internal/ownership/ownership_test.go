package ownership_test

import (
	"flag"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

func init() { _ = flag.Set("rapid.seed", "1") }

var claim = ownership.Mark{Cluster: "prod", Kind: ownership.NodeClaim, Name: "default-x7k2p", UID: "6f1c0d0e-6a53-4a0b-9d0c-0b5f0a3c7e11"}

// These values are stored on racks. A change here strands or doubles what users have.
func TestStoredFormsArePinned(t *testing.T) {
	kept := ownership.Mark{Cluster: "prod", Kind: ownership.Service, Name: "web/ingress", UID: "u1", Keep: true}
	for _, tc := range []struct{ got, want string }{
		{claim.String(), "k8s.oxide/v1 cluster=prod kind=NodeClaim name=default-x7k2p uid=6f1c0d0e-6a53-4a0b-9d0c-0b5f0a3c7e11"},
		{kept.String(), "k8s.oxide/v1 cluster=prod kind=Service name=web/ingress uid=u1 keep=true"},
		{claim.InstanceName(), "default-x7k2p-d38f21ba"},
		{claim.BootDiskName(), "boot-d38f21ba-default-x7k2p"},
		{claim.DataDiskName(10), "data10-d38f21ba-default-x7k2p"},
		{claim.GroupName("0"), "default-x7k2p-d38f21ba-0"},
		{ownership.ProviderID("abc"), "oxide://abc"},
	} {
		if tc.got != tc.want {
			t.Errorf("got %q, want %q", tc.got, tc.want)
		}
	}
}

func TestOnlyAWholeMarkOfTheSameOwnerProvesOwnership(t *testing.T) {
	for description, want := range map[string]bool{
		claim.String():                  true,
		claim.String() + " later=field": true,
		"":                              false,
		"copy of " + claim.String():     false,
		"k8s.oxide/v1 cluster=prod kind=NodeClaim name=default-x7k2p": false,
		strings.Replace(claim.String(), "/v1", "/v10", 1):             false,
		strings.Replace(claim.String(), "prod", "prod2", 1):           false,
		strings.Replace(claim.String(), "NodeClaim", "Service", 1):    false,
		strings.Replace(claim.String(), "uid=6", "uid=7", 1):          false,
	} {
		if got := claim.Owns(description); got != want {
			t.Errorf("Owns(%q) = %t, want %t", description, got, want)
		}
	}
}

func TestAnyOwnerGetsAReadableMarkAndValidNames(t *testing.T) {
	validName := regexp.MustCompile(`^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)
	rapid.Check(t, func(t *rapid.T) {
		mark := ownership.Mark{
			Cluster: rapid.StringMatching(`[A-Za-z0-9._-]{1,63}`).Draw(t, "cluster"),
			Kind:    ownership.NodeClaim,
			Name:    rapid.StringMatching(`[a-z0-9][a-z0-9./-]{0,252}`).Draw(t, "name"),
			UID:     types.UID(rapid.StringMatching(`[0-9a-f-]{36}`).Draw(t, "uid")),
			Keep:    rapid.Bool().Draw(t, "keep"),
		}
		if parsed, _ := ownership.ParseMark(mark.String()); parsed != mark || len(mark.String()) > 512 {
			t.Fatalf("%q read back as %+v", mark, parsed)
		}
		disks := []string{mark.BootDiskName()}
		for i := range 11 {
			disks = append(disks, mark.DataDiskName(i))
		}
		for _, name := range append(disks, mark.InstanceName(), mark.GroupName("hard")) {
			if !validName.MatchString(name) || uuid.Validate(name) == nil {
				t.Fatalf("the rack would refuse the name %q", name)
			}
		}
		serials := map[string]bool{}
		for _, name := range disks {
			serials[ownership.DiskSerial(name)] = true
		}
		if len(serials) != len(disks) {
			t.Fatalf("serials repeat among %q", disks)
		}
		twin := mark
		twin.Cluster += "2"
		if twin.InstanceName() == mark.InstanceName() {
			t.Fatalf("two clusters share the name %q", mark.InstanceName())
		}
	})
}

func TestInstanceID(t *testing.T) {
	const id = "6f1c0d0e-6a53-4a0b-9d0c-0b5f0a3c7e11"
	for providerID, want := range map[string]string{
		"oxide://" + id:                  id,
		"oxide://" + strings.ToUpper(id): id,
		"oxide:///" + id:                 "",
		"oxide://worker-1":               "",
		"aws://" + id:                    "",
		id:                               "",
	} {
		if got, err := ownership.InstanceID(providerID); got != want || (err != nil) != (want == "") {
			t.Errorf("InstanceID(%q) = %q, %v; want %q", providerID, got, err, want)
		}
	}
}

func TestClusterID(t *testing.T) {
	namespaces := fake.NewClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: "from-namespace"}}).CoreV1().Namespaces()
	for variable, want := range map[string]string{"": "from-namespace", "prod\n": "prod", "a b": ""} {
		t.Setenv(ownership.ClusterIDVariable, variable)
		if got, err := ownership.ClusterID(t.Context(), namespaces); got != want || (err != nil) != (want == "") {
			t.Errorf("with %q: got %q, %v; want %q", variable, got, err, want)
		}
	}
}
