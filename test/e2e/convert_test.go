//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const writtenForAWS = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: web}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: web}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, m6i], minValues: 2}
      - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["16"]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: web}
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  instanceStorePolicy: RAID0
  kubelet: {maxPods: 58}
  userData: "#!/bin/sh\necho hunter2\n"
`

func TestManifestsForAWSLaunchAndTheClusterIsCapturedAsAScenarioThatRuns(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: withFixedNodes(1)})
	path := filepath.Join(t.TempDir(), "aws.yaml")
	s.must(os.WriteFile(path, []byte(writtenForAWS), 0o600))
	converted, stderr, code := s.plugin("convert", "-f", path, "--family", "Kubeadm")
	if code != 0 {
		t.Fatal(stderr)
	}
	s.apply(converted)
	web := newDeployment("web", 1, "5", "1Gi")
	web.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}
	s.create(web)
	s.awaitPods("web", 1)
	s.must(want("the shape", s.claims()[0].Labels[corev1.LabelInstanceTypeStable], "16-64"))

	dir := t.TempDir()
	capture := exec.CommandContext(t.Context(), simulatorProgram(t), "capture", dir)
	capture.Env = append(s.Env(), "HOME="+s.Dir)
	if output, err := capture.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	manifests, err := os.ReadFile(filepath.Join(dir, "manifests.yaml"))
	if err != nil || strings.Contains(string(manifests), "hunter2") {
		t.Fatalf("%v, or a secret in:\n%s", err, manifests)
	}
	path = filepath.Join(dir, "scenario.yaml")
	scenario, err := os.ReadFile(path)
	s.must(err)
	s.must(os.WriteFile(path, append(scenario, "settle: 3s\n"...), 0o600))
	report, _ := runScenario(t, path, 0)
	s.must(want("the nodes, with the fixed one", report.Final.Nodes, 2))
	s.must(want("the running pods", report.Final.PodsRunning, 1))
}

const servicesForAWS = `apiVersion: v1
kind: Service
metadata: {name: api, namespace: shop}
spec: {type: LoadBalancer, loadBalancerClass: service.k8s.aws/nlb, selector: {app: api}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations: {service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "arn:aws:acm:us-east-1:123456789012:certificate/1"}
spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 443}]}
`

func TestServicesForAWSFailTheCheckUntilTheyAreConverted(t *testing.T) {
	t.Parallel()
	config := withFixedNodes(2)
	config.Pools = append(config.Pools, rack.Pool{Name: "office", CIDR: "198.19.0.0/24"})
	s := startSim(t, cluster.Options{Rack: config, CCM: cluster.Extra{Args: []string{"--firewall-mode=Frontend", "--internal-ip-pools=office", "--proxy-namespaces=shop"}}})
	s.apply(servicesForAWS)
	s.must(s.pluginSays("check", 3, "Service shop/api: has the loadBalancerClass service.k8s.aws/nlb"))
	s.must(s.Client.Delete(s.ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "api"}}))

	path := filepath.Join(t.TempDir(), "aws.yaml")
	s.must(os.WriteFile(path, []byte(servicesForAWS), 0o600))
	converted, _, _ := s.plugin("convert", "-f", path)
	s.apply(converted)
	s.eventually("one is internal, and the other has a proxy", func() error {
		return errors.Join(
			s.pluginSays("status -n shop", 0, "shop/api 198.19.0.", "shop/web 198.18.0.", "Pending nothing"),
			s.pluginSays("check", 0, "2 LoadBalancer Services"))
	})
}
