package cli

import (
	"context"
	"io"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const ec2NodeClass = `apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 20Gi}}]
`

func (w *world) convertedClass(args ...string) (v1alpha1.OxideNodeClassSpec, outcome) {
	w.t.Helper()
	w.stdin = strings.NewReader(ec2NodeClass)
	result := w.run(append([]string{"convert", "-f", "-"}, args...)...).want(exitOK, "Changed 1 of 1 object.")
	var class v1alpha1.OxideNodeClass
	w.must(yaml.UnmarshalStrict([]byte(result.stdout), &class))
	return class.Spec, result
}

func TestConvertFindsWhatAnEC2NodeClassCannotSay(t *testing.T) {
	w := newWorld(t, func(c *rack.Config) { c.Images[0].Size = 30 * rack.GiB })
	spec, result := w.convertedClass()
	if spec.ImageSelectorTerms[0].ID != w.imageID("ubuntu-k8s") || spec.SubnetSelectorTerms[0].VPC != "default" ||
		spec.Bootstrap.Family != v1alpha1.FamilyKubeadm || spec.BootDisk.Size.String() != "50Gi" {
		t.Errorf("the NodeClass is:\n%s", result.stdout)
	}
}

func TestConvertNeedsALoginOnlyForANodeClassAndNotOffline(t *testing.T) {
	w := newWorld(t)
	w.kube = nil
	service := w.write("a,b.yaml", "apiVersion: v1\nkind: Service\nspec: {type: LoadBalancer, loadBalancerClass: service.k8s.aws/nlb}\nmetadata: {name: web}\n")
	w.run("convert", "-f", service, "-f", service).want(exitOK, `k8s.oxide/internal: "true"`, "warning: Service web:", "Changed 2 of 2 objects.")
	w.run("convert", "-f", w.write("class.yaml", ec2NodeClass)).want(exitError, "pass --offline")
	w.run("convert", "-f", service, "-o", "json").want(exitUsage, "no comments")
	if result := w.run("convert", "-f", service, "-f", "missing.yaml").want(exitError, "missing.yaml"); result.stdout != "" {
		t.Errorf("half a result is printed:\n%s", result.stdout)
	}

	spec, result := w.convertedClass("--offline", "--subnet", "prod/nodes", "--family", "k3s")
	result.want(exitOK, "With no --image")
	if spec.SubnetSelectorTerms[0] != (v1alpha1.SubnetSelectorTerm{VPC: "prod", Name: "nodes"}) || spec.Bootstrap.Family != v1alpha1.FamilyK3s {
		t.Errorf("the NodeClass is:\n%s", result.stdout)
	}
}

func TestConvertEndsOnAnInterruptThoughItsInputHangs(t *testing.T) {
	w := newWorld(t)
	ctx, interrupt := context.WithCancel(w.ctx)
	stdin, writer := io.Pipe()
	defer writer.Close()
	w.ctx, w.stdin = ctx, stdin
	go func() {
		_, _ = io.WriteString(writer, "# The plugin has read this.\n")
		interrupt()
	}()
	w.run("convert").want(exitInterrupted)
}
