//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const nodeClassID = "0b6a1c1e-3f0e-4b8e-9d55-5c1f1d1a2b3c"

// nodeClassRules maps fields that replace those of the smallest NodeClass to a part of the refusal, if there is one.
var nodeClassRules = map[string]string{
	"": "",
	"imageSelectorTerms: [{id: " + nodeClassID + "}, {os: debian, version: '13', scope: silo}]": "",
	"imageSelectorTerms: []":                                                                "at least 1",
	"imageSelectorTerms: [{scope: silo}]":                                                   "set id, name or os",
	"imageSelectorTerms: [{id: " + nodeClassID + ", name: a}]":                              "id cannot be combined",
	"imageSelectorTerms: [{id: ubuntu}]":                                                    "should match",
	"imageSelectorTerms: [{name: 'ubuntu['}]":                                               "should match",
	"subnetSelectorTerms: [{id: " + nodeClassID + "}, {vpc: a}]":                            "",
	"subnetSelectorTerms: [{name: a}]":                                                      "either id, or vpc",
	"subnetSelectorTerms: [{id: " + nodeClassID + ", vpc: a}]":                              "either id, or vpc",
	"bootDisk: {size: 1023Gi}":                                                              "",
	"bootDisk: {size: 1024Gi}":                                                              "1023Gi",
	"bootDisk: {size: 40G}":                                                                 "whole number of Gi",
	"bootDisk: {size: 1.5Gi}":                                                               "whole number of Gi",
	"bootDisk: {size: 40}":                                                                  "must be of type string",
	"dataDisks: [{name: a, size: 2Ti, type: Local}]":                                        "",
	"dataDisks: [{name: a, size: 2Ti}]":                                                     "1023Gi at most",
	"dataDisks: [{name: a, size: big}]":                                                     "whole number of Gi or Ti",
	"dataDisks: [{name: a, size: 1Gi, type: Local, image: b}]":                              "always blank",
	"dataDisks: [{name: a, size: 1Gi, image: b, snapshot: c}]":                              "not both",
	"dataDisks: [{name: a, size: 1Gi}, {name: a, size: 2Gi}]":                               "Duplicate",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /a/../etc}]":                               "should match",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /}]":                                       "should match",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /a}, {name: b, size: 1Gi, mountPath: /a}]": "must be different",
	"dataDisks: [{name: a, size: 1Gi, kubeletStorage: true}, {name: b, size: 1Gi, kubeletStorage: true}]": "only one",
	"bootstrap: {family: RKE2, endpoint: 'https://[fd00::1]:9345', tokenSecretRef: {name: a, key: b}}":    "",
	"bootstrap: {family: Talos, talosConfigSecretRef: {name: a, key: worker.yaml}}":                       "",
	"bootstrap: {family: Custom, template: a}":                                                            "",
	"bootstrap: {family: kubeadm}":                            "Unsupported value",
	"bootstrap: {family: Talos}":                              "talosConfigSecretRef",
	"bootstrap: {family: K3s, template: a}":                   "family is Custom",
	"bootstrap: {family: Kubeadm, endpoint: '10.0.0.1:6443'}": "must be a URL",
	"bootstrap: {family: Kubeadm, caBundle: LS0tLS1CRUdJTg}":  "not base64",
	"userData: a\nuserDataSecretRef: {name: a, key: b}":       "not both",
	"userData: " + strings.Repeat("x", 32769):                 "32768",
	"kubelet: {kubeReserved: {cpu: 1, memory: 1Gi}, evictionSoft: {memory.available: 7.5%}, evictionSoftGracePeriod: {memory.available: 1m30s}}": "",
	"kubelet: {kubeReserved: {gpu: 1}}":                                                                  "the keys must be",
	"kubelet: {kubeReserved: {cpu: -1}}":                                                                 "negative",
	"kubelet: {systemReserved: {memory: -1Gi}}":                                                          "negative",
	"kubelet: {evictionHard: {memory: 5%}}":                                                              "the keys must be",
	"kubelet: {evictionHard: {memory.available: 150%}}":                                                  "should match",
	"kubelet: {evictionSoft: {memory.available: 5%}}":                                                    "needs an evictionSoftGracePeriod",
	"kubelet: {evictionSoftGracePeriod: {pid.available: 1m}}":                                            "must be in evictionSoft",
	"kubelet: {evictionSoft: {memory.available: 5%}, evictionSoftGracePeriod: {memory.available: soon}}": "durations",
	"kubelet: {imageGCHighThresholdPercent: 70}":                                                         "must be above",
	"kubelet: {clusterDNS: [10.96.0.10, 'fd00::a']}":                                                     "",
	"kubelet: {clusterDNS: [dns.example.com]}":                                                           "IP addresses",
	"network: {ephemeralIPs: [{pool: a}]}":                                                               "",
	"network: {ephemeralIPs: [{family: IPv6}]}":                                                          "must be in network.ipFamilies",
	"network: {ipFamilies: [IPv6], ephemeralIPs: [{}]}":                                                  "must be in network.ipFamilies",
	"network: {ephemeralIPs: [{pool: a}, {pool: b}]}":                                                    "Duplicate",
	`sshKeys: [{publicKey: "ssh-ed25519 AAAA a@b\r\n"}]`:                                                 "",
	`sshKeys: [{publicKey: "ssh-ed25519 AAAA\nruncmd:"}]`:                                                "should match",
	"sshKeys: [{}]":                "either name or publicKey",
	"sledSpread: {policy: Groups}": "only when",
	"sledSpread: {groups: [a]}":    "only when",
	"cpuPlatform: intel":           "Unsupported value",
}

func TestNodeClassRules(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Without: cluster.Rack})
	// try also requires that the provider can decode whatever is admitted: one object that it cannot would stop its cache.
	try := func(spec string) error {
		var fields map[string]any
		s.must(yaml.Unmarshal([]byte(spec), &fields))
		object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
		object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind))
		object.SetName("default")
		if err := s.Client.Create(s.ctx, object, client.DryRunAll, client.FieldValidation("Strict")); err != nil {
			return err
		}
		s.must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &v1alpha1.OxideNodeClass{}))
		return nil
	}
	for fields, refusal := range nodeClassRules {
		err := try(smallestNodeClass + fields)
		if (err == nil) != (refusal == "") || (err != nil && !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%.200s: got %v, want %q", fields, err, refusal)
		}
	}

	guide, err := os.ReadFile("../../docs/nodeclass.md")
	s.must(err)
	examples := regexp.MustCompile("(?s)\nspec:\n(.*?)```.*?```yaml\n(.*?)```").FindStringSubmatch(string(guide))
	if err := try(examples[1] + examples[2]); err != nil {
		t.Errorf("the guide's example: %v", err)
	}
}
