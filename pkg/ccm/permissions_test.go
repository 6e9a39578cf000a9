package ccm

import (
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	componentconfig "k8s.io/component-base/config"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer"
)

func TestMissingPermissionsAreNamed(t *testing.T) {
	kube := fake.NewSimpleClientset()
	kube.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = asked.Verb != "list" || (asked.Resource != "endpointslices" && asked.Resource != "deployments")
		return true, review, nil
	})
	settings := loadbalancer.DefaultSettings("image")
	settings.Placeholders.Namespace = "system"
	for enabled, want := range map[bool]string{
		true:  ": list endpointslices.discovery.k8s.io, list deployments.apps -n system",
		false: ": list endpointslices.discovery.k8s.io",
	} {
		settings.Placeholders.Enabled = enabled
		err := checkPermissions(t.Context(), kube, neededPermissions(settings, componentconfig.LeaderElectionConfiguration{}))
		if err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("with placeholders %v: got %v, want it to end in %q", enabled, err, want)
		}
	}
}
