//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const nodeClassID = "0b6a1c1e-3f0e-4b8e-9d55-5c1f1d1a2b3c"

// nodeClassRules maps fields that replace those of the smallest NodeClass to a part of the refusal, if there is one.
var nodeClassRules = map[string]string{
	"": "",
	"imageSelectorTerms: [{id: " + nodeClassID + "}, {os: debian, version: '13', scope: silo}]": "",
	"imageSelectorTerms: []":                                                                              "at least 1",
	"imageSelectorTerms: [{scope: silo}]":                                                                 "set id, name or os",
	"imageSelectorTerms: [{id: " + nodeClassID + ", name: a}]":                                            "id cannot be combined",
	"imageSelectorTerms: [{id: ubuntu}]":                                                                  "should match",
	"imageSelectorTerms: [{name: 'ubuntu['}]":                                                             "should match",
	"subnetSelectorTerms: [{id: " + nodeClassID + "}, {vpc: a}]":                                          "",
	"subnetSelectorTerms: [{name: a}]":                                                                    "either id, or vpc",
	"subnetSelectorTerms: [{id: " + nodeClassID + ", vpc: a}]":                                            "either id, or vpc",
	"bootDisk: {size: 1023Gi}":                                                                            "",
	"bootDisk: {size: 1024Gi}":                                                                            "1023Gi",
	"bootDisk: {size: 40G}":                                                                               "whole number of Gi",
	"bootDisk: {size: 1.5Gi}":                                                                             "whole number of Gi",
	"bootDisk: {size: 40}":                                                                                "must be of type string",
	"dataDisks: [{name: a, size: 2Ti, type: Local}]":                                                      "",
	"dataDisks: [{name: a, size: 2Ti}]":                                                                   "1023Gi at most",
	"dataDisks: [{name: a, size: big}]":                                                                   "whole number of Gi or Ti",
	"dataDisks: [{name: a, size: 1Gi, type: Local, image: b}]":                                            "always blank",
	"dataDisks: [{name: a, size: 1Gi, image: b, snapshot: c}]":                                            "not both",
	"dataDisks: [{name: a, size: 1Gi}, {name: a, size: 2Gi}]":                                             "Duplicate",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /a/../etc}]":                                             "should match",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /}]":                                                     "should match",
	"dataDisks: [{name: a, size: 1Gi, mountPath: /a}, {name: b, size: 1Gi, mountPath: /a}]":               "must be different",
	"dataDisks: [{name: a, size: 1Gi, kubeletStorage: true}, {name: b, size: 1Gi, kubeletStorage: true}]": "only one",
	"bootstrap: {family: RKE2, endpoint: 'https://[fd00::1]:9345', tokenSecretRef: {name: a, key: b}}":    "",
	"bootstrap: {family: Talos, talosConfigSecretRef: {name: a, key: worker.yaml}}":                       "",
	"bootstrap: {family: Custom, template: a}":                                                            "",
	"bootstrap: {family: kubeadm}":                                                                        "Unsupported value",
	"bootstrap: {family: Talos}":                                                                          "talosConfigSecretRef",
	"bootstrap: {family: K3s, template: a}":                                                               "family is Custom",
	"bootstrap: {family: Kubeadm, endpoint: '10.0.0.1:6443'}":                                             "must be a URL",
	"bootstrap: {family: Kubeadm, caBundle: LS0tLS1CRUdJTg}":                                              "not base64",
	"userData: a\nuserDataSecretRef: {name: a, key: b}":                                                   "not both",
	"userData: " + strings.Repeat("x", 32769):                                                             "32768",
	"kubelet: {kubeReserved: {cpu: 1, memory: 1Gi}, evictionSoft: {memory.available: 7.5%}, evictionSoftGracePeriod: {memory.available: 1m30s}}": "",
	"kubelet: {kubeReserved: {gpu: 1}}":         "the keys must be",
	"kubelet: {kubeReserved: {cpu: -1}}":        "negative",
	"kubelet: {systemReserved: {memory: -1Gi}}": "negative",
	"kubelet: {systemReserved: {cpu: '+.5', memory: '1.5e+0009', pid: '1E3', ephemeral-storage: 1Ei}}":   "",
	"kubelet: {kubeReserved: {cpu: '1e-999', memory: 1.G, pid: 9223372036854775807}}":                    "",
	"kubelet: {systemReserved: {memory: '1e1.5'}}":                                                       "no fraction in an exponent",
	"kubelet: {kubeReserved: {memory: '1E.5'}}":                                                          "no fraction in an exponent",
	"kubelet: {systemReserved: {memory: '1e999999999'}}":                                                 "exponent of 999 at most",
	"kubelet: {kubeReserved: {cpu: '1e-999999999'}}":                                                     "exponent of 999 at most",
	"kubelet: {kubeReserved: {cpu: '" + strings.Repeat("9", 129) + "'}}":                                 "128 characters",
	"kubelet: {maxPods: 2147483647, podsPerCore: 2147483647}":                                            "",
	"kubelet: {maxPods: 2147483648}":                                                                     "maxPods",
	"kubelet: {podsPerCore: 2147483648}":                                                                 "podsPerCore",
	"kubelet: {evictionMaxPodGracePeriod: 2147483648}":                                                   "evictionMaxPodGracePeriod",
	"kubelet: {evictionSoft: {pid.available: 5%}, evictionSoftGracePeriod: {pid.available: 9999999h}}":   "durations",
	"bootDisk: {size: '1e999999999'}":                                                                    "whole number of Gi",
	"dataDisks: [{name: a, size: '1e999999999'}]":                                                        "whole number of Gi or Ti",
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

// untypedNodeClass can hold what the Go types cannot.
func (s *sim) untypedNodeClass(name, spec string) *unstructured.Unstructured {
	s.t.Helper()
	text, err := yaml.YAMLToJSON([]byte(spec))
	s.must(err)
	var fields map[string]any
	s.must(utiljson.Unmarshal(text, &fields))
	object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind))
	object.SetName(name)
	return object
}

func TestNodeClassRules(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Without: cluster.Rack})
	// try also requires that the provider can decode whatever is admitted: one object that it cannot would stop its cache.
	try := func(spec string) error {
		object := s.untypedNodeClass("default", spec)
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

// awaitNodeClass waits until a condition of the present spec has a text in its "Type=Status: message".
func (s *sim) awaitNodeClass(name, text string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("NodeClass %s says %q", name, text), func() error {
		object := s.untypedNodeClass(name, "{}")
		s.refresh(object)
		delete(object.Object, "spec")
		var nodeClass v1alpha1.OxideNodeClass
		s.must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &nodeClass))
		for _, c := range nodeClass.Status.Conditions {
			if c.ObservedGeneration == nodeClass.Generation && strings.Contains(fmt.Sprintf(" %s=%s: %s", c.Type, c.Status, c.Message), " "+text) {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %+v", nodeClass.Status.Conditions)
	})
}

func (s *sim) removeNodeClass(name string) {
	s.t.Helper()
	object := s.untypedNodeClass(name, "{}")
	s.remove(object)
	s.eventually("NodeClass "+name+" is gone", func() error {
		return want("gone", apierrors.IsNotFound(s.Client.Get(s.ctx, client.ObjectKeyFromObject(object), object)), true)
	})
}

func TestAStoredNodeClassThatCannotBeDecodedHarmsNoOther(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	good := newNodeClass("default")
	s.create(good, newNodePool("default"))
	s.awaitNodeClass("default", "Ready=True")

	// These are stored while the CRD lacks its rules, as by an earlier release.
	reserving := func(name, memory string) *unstructured.Unstructured {
		return s.untypedNodeClass(name, smallestNodeClass+"kubelet: {systemReserved: {memory: '"+memory+"'}}")
	}
	crd := &unstructured.Unstructured{}
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	crd.SetName(apis.CRDs[0].Name)
	s.must(s.Client.Patch(s.ctx, crd, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove",
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/kubelet/properties/systemReserved/x-kubernetes-validations"}]`))))
	s.eventually("the bad value is admitted", func() error { return s.Client.Create(s.ctx, reserving("fraction", "1e1.5")) })
	s.create(reserving("huge", "1e999999999"))
	versions, err := json.Marshal(apis.CRDs[0].Spec.Versions)
	s.must(err)
	s.patch(crd, `{"spec":{"versions":%s}}`, versions)
	s.eventually("the bad value is refused again", func() error {
		return want("refused", apierrors.IsInvalid(s.Client.Create(s.ctx, reserving("new", "1e1.5"), client.DryRunAll)), true)
	})

	s.awaitNodeClass("fraction", `BootstrapReady=False: spec.kubelet.systemReserved.memory is "1e1.5", which is not a quantity`)
	s.awaitNodeClass("huge", `BootstrapReady=False: spec.kubelet.systemReserved.memory is "1e999999999", which has too many digits`)
	s.patch(good, `{"spec":{"bootDisk":{"size":"50Gi"}}}`)
	s.awaitNodeClass("default", "Ready=True")

	s.Provider.Kill()
	s.patch(reserving("huge", "1"), `{"spec":{"bootDisk":{"size":"50Gi"}}}`)
	s.must(s.StartProvider(s.ctx, cluster.Extra{}))
	s.awaitNodeClass("huge", "BootstrapReady=False")
	s.create(newDeployment("web", 1, "1", "1Gi"))
	s.awaitPods("web", 1)
	s.must(s.pluginSays("status", 0, `OxideNodeClass fraction spec.kubelet.systemReserved.memory is "1e1.5"`, "1/1"))

	stored := reserving("fraction", "1")
	s.refresh(stored)
	memory, _, _ := unstructured.NestedString(stored.Object, "spec", "kubelet", "systemReserved", "memory")
	s.must(errors.Join(want("the stored value", memory, "1e1.5"), want("stored annotations", len(stored.GetAnnotations()), 0)))
	s.patch(stored, `{"spec":{"kubelet":{"systemReserved":{"memory":"100Mi"}}}}`)
	s.awaitNodeClass("fraction", "Ready=True")
	s.removeNodeClass("huge")
}

func TestARunawayTemplateHarmsNoOtherNodeClass(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	custom := func(name, template string) *v1alpha1.OxideNodeClass {
		nodeClass := newNodeClass(name)
		nodeClass.Spec.Bootstrap = v1alpha1.Bootstrap{Family: v1alpha1.FamilyCustom, Template: template}
		return nodeClass
	}
	// There are more of them than the controller has workers.
	for i := range 10 {
		s.create(custom(fmt.Sprint("loop-", i), "{{ range 1000000000000 }}{{ end }}"))
	}
	s.create(custom("double", `{{ $x := "x" }}{{ range 64 }}{{ $x = print $x $x }}{{ end }}`))
	s.create(newNodeClass("default"), newNodePool("default"), newDeployment("web", 1, "1", "1Gi"))
	s.awaitPods("web", 1)
	s.awaitNodeClass("loop-0", "BootstrapReady=False: the template runs for too long")
	s.awaitNodeClass("double", "BootstrapReady=False: the template builds too much text")
	s.removeNodeClass("loop-0")
}
