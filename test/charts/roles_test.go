package charts

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

// grants lists the namespaces in which a verb is allowed on a resource, with "*" for all.
func (m manifest) grants(t *testing.T, verb, resource string) []string {
	roles := all[rbacv1.Role](t, m, "Role")
	for _, role := range all[rbacv1.Role](t, m, "ClusterRole") {
		role.Namespace = "*"
		roles = append(roles, role)
	}
	var namespaces []string
	for _, role := range roles {
		for _, rule := range role.Rules {
			if slices.Contains(slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), "*") {
				t.Errorf("%s has a wildcard: %v", role.Name, rule)
			}
			if slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource) {
				namespaces = append(namespaces, role.Namespace)
			}
		}
	}
	slices.Sort(namespaces)
	return namespaces
}

func TestDangerousRightsStayInTheirNamespaces(t *testing.T) {
	providers := release{chart: provider, namespace: "own"}.render(t)
	ccms := release{chart: ccm, namespace: "own"}.render(t)
	withoutPlaceholders := release{chart: ccm, values: "placeholders: {enabled: false}"}.render(t)
	withProxies := release{chart: ccm, namespace: "own", values: "proxy: {namespaces: [shop, blog]}"}.render(t)
	for name, test := range map[string]struct{ got, want []string }{
		"the provider reads Secrets":          {providers.grants(t, "get", "secrets"), []string{"kube-system", "own"}},
		"the provider lists Secrets":          {providers.grants(t, "list", "secrets"), []string{"kube-system"}},
		"the provider creates Secrets":        {providers.grants(t, "create", "secrets"), []string{"kube-system"}},
		"the provider creates Nodes":          {providers.grants(t, "create", "nodes"), nil},
		"the CCM reads Secrets":               {slices.Concat(ccms.grants(t, "get", "secrets"), ccms.grants(t, "list", "secrets")), nil},
		"the CCM creates Deployments":         {ccms.grants(t, "create", "deployments"), []string{"own"}},
		"it does so with proxies":             {withProxies.grants(t, "create", "deployments"), []string{"blog", "own", "shop"}},
		"it reads Secrets with proxies":       {slices.Concat(withProxies.grants(t, "get", "secrets"), withProxies.grants(t, "list", "secrets")), nil},
		"it does so without the placeholders": {withoutPlaceholders.grants(t, "create", "deployments"), nil},
	} {
		if diff := cmp.Diff(test.want, test.got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestTheProviderMayPatchPodsOnlyForAFeatureThatIsOn(t *testing.T) {
	for values, want := range map[string]bool{
		"":                                  true,
		"flags: null":                       true,
		"flags: {nomination-timeout: 0.5s}": true,
		"flags: {nomination-timeout: 0}":    false,
		"flags: {nomination-timeout: 0s}":   false,
		"{flags: {nomination-timeout: 0}, featureGates: {PodDeletionCostManagement: true}}": true,
	} {
		if got := len(release{chart: provider, values: values}.render(t).grants(t, "patch", "pods")) > 0; got != want {
			t.Errorf("with %q, it may patch pods: %t", values, got)
		}
	}
}
