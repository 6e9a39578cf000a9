//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// startUnlikePods has a node launched for one large pod, and one for seven small ones. The small ones are older, so
// the scheduler would bind them first, and the large one fits beside none of them.
func startUnlikePods(t *testing.T, manifests string) *sim {
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Latency.Boot = 3 * time.Second })})
	if manifests != "" {
		s.apply(manifests)
	}
	s.create(newDeployment("small", 7, "500m", "1Gi"))
	s.eventually("the small pods exist", func() error { return want("pods", len(s.pods("small")), 7) })
	s.create(newDeployment("large", 1, "3500m", "28Gi"))
	s.eventually("the large pod exists", func() error { return want("pods", len(s.pods("large")), 1) })
	s.create(newNodeClass("default"), newNodePool("default", "4-8", "4-32"))
	s.awaitPods("small", 7)
	s.awaitPods("large", 1)
	s.eventually("the nodes are open to every pod", func() (err error) {
		for _, node := range s.nodes() {
			err = errors.Join(err, want("the taints of "+node.Name, fmt.Sprint(node.Spec.Taints), "[]"))
		}
		return err
	})
	return s
}

func TestNewNodesGetThePodsThatTheyWereSizedFor(t *testing.T) {
	t.Parallel()
	s := startUnlikePods(t, "")
	s.awaitClaims(2)
	s.must(want("launches", s.Rack.Requests().Of("instance_create").Total(), 2))
	metrics, err := s.Provider.Get(s.ctx, "/metrics")
	kept := regexp.MustCompile(`oxide_nominations_total\{outcome="bound"\} [12]`)
	s.must(errors.Join(err, want("a node was kept for its pods", kept.Match(metrics), true)))
}

const noNewTolerations = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tolerations}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  validations: [{expression: "object.spec.tolerations == oldObject.spec.tolerations", message: tolerations are fixed}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tolerations}
spec: {policyName: tolerations, validationActions: [Deny]}
`

func TestPodsRunWhereAPolicyForbidsTheToleration(t *testing.T) {
	t.Parallel()
	startUnlikePods(t, noNewTolerations).awaitEvent("NominationsNotKept", "tolerations are fixed")
}
