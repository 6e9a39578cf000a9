package capture

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestAFirewallModeThatWouldServeNothingIsLeftOut(t *testing.T) {
	for mode, kept := range map[string]bool{"None": false, "All": true} {
		var deployment appsv1.Deployment
		deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: ccm.container, Args: []string{"--firewall-mode", mode}}}
		args, notes := ccm.args([]appsv1.Deployment{deployment})
		if slices.Contains(args, "--firewall-mode="+mode) != kept || (len(notes) == 0) != kept {
			t.Errorf("%s: got %v, with the notes %v", mode, args, notes)
		}
	}
}

func TestTheNamespacesThatMayHaveProxiesAreKept(t *testing.T) {
	var deployment appsv1.Deployment
	deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: ccm.container, Args: []string{"--proxy-namespaces=shop,mail", "--proxy-image=own"}}}
	if args, _ := ccm.args([]appsv1.Deployment{deployment}); !slices.Equal(args, []string{"--proxy-namespaces=shop,mail"}) {
		t.Errorf("got %v", args)
	}
}
