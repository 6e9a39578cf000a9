// Package convert rewrites manifests that were written for Karpenter and load balancers on AWS.
//
// The files are their owner's, and go back into a repository. So the YAML tree is edited in place rather than decoded
// into types, a document that needs no change is passed on as it was written, and whatever is removed or rewritten stays
// in a comment with the reason. What the user has to act on is also a warning.
package convert

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/internal/yamldoc"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Target is what no manifest for AWS can say: how a node of this cluster is built on this rack.
type Target struct {
	// NodeClass has an image, a subnet, a boot disk, a family and a network.
	NodeClass v1alpha1.OxideNodeClassSpec
	// WhyImage, WhySubnet and WhyFamily say how each was chosen.
	WhyImage, WhySubnet, WhyFamily string
	// ImageGiB is zero if it is not known.
	ImageGiB int64
	// StartupTaints and NodeAnnotations are for every NodePool.
	StartupTaints   []corev1.Taint
	NodeAnnotations map[string]string
}

// Input is the files to convert.
type Input struct {
	reader    yamldoc.Reader
	documents []*document
}

// limits are lower than the simulator's, as each document is parsed again to check what was written.
var limits = yamldoc.Limits{Bytes: 32 << 20, Entries: 500_000, Keys: 10_000, Items: 10_000}

// NewInput returns an empty Input.
func NewInput() *Input { return &Input{reader: yamldoc.Reader{Limits: limits}} }

// Read adds a file, which messages call name.
func (in *Input) Read(name string, r io.Reader) error {
	documents, err := readDocuments(&in.reader, name, r)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(documents, func(d *document) bool { return d.tree != nil }) {
		return fmt.Errorf("%s holds no object: did the command that wrote it fail?", name)
	}
	in.documents = append(in.documents, documents...)
	return nil
}

// NeedsTarget reports whether there is a NodeClass to convert.
func (in *Input) NeedsTarget() bool { return len(in.nodeClasses()) > 0 }

func (in *Input) nodeClasses() map[string]bool {
	names := map[string]bool{}
	for _, d := range in.documents {
		for _, o := range d.objects {
			if isAWSNodeClass(o.group(), o.kind()) {
				names[o.name()] = true
			}
		}
	}
	return names
}

// Result is the converted input.
type Result struct {
	Text             string
	Warnings         []string
	Objects, Changed int
}

// Convert may be called once.
func (in *Input) Convert(target Target) (Result, error) {
	var result Result
	var out strings.Builder
	classes := in.nodeClasses()
	for _, d := range in.documents {
		for _, o := range d.objects {
			if err := convertObject(o, target, classes); err != nil {
				return Result{}, fmt.Errorf("%s: %s: %w", d.source, o, err)
			}
			if o.remarks > maxRemarks {
				return Result{}, fmt.Errorf("%s: %s needs more than the limit of %d changes", d.source, o, maxRemarks)
			}
			result.Objects++
			if o.changed {
				result.Changed++
			}
			for _, warning := range o.warnings {
				result.Warnings = append(result.Warnings, unmask(o.String()+": "+warning))
			}
		}
		if err := d.write(&out); err != nil {
			return Result{}, fmt.Errorf("%s: %w", d.source, err)
		}
	}
	result.Text = unmask(out.String())
	return result, nil
}

const (
	karpenterGroup = "karpenter.sh"
	awsGroup       = "karpenter.k8s.aws"
	// autoModeGroup is that of EKS Auto Mode, whose NodeClass and labels mirror the AWS provider's.
	autoModeGroup = "eks.amazonaws.com"
)

func isAWSNodeClass(group, kind string) bool {
	return group == awsGroup && kind == "EC2NodeClass" || group == autoModeGroup && kind == "NodeClass"
}

func convertObject(o *object, target Target, classes map[string]bool) error {
	group, kind := o.group(), o.kind()
	if kind == "AWSNodeTemplate" || group == karpenterGroup && (kind == "Provisioner" || kind == "NodePool" && o.apiVersion() != "karpenter.sh/v1") {
		return fmt.Errorf("%s is from before Karpenter 1.0: move it to v1 first, as Karpenter's upgrade guide says", o.apiVersion())
	}
	removeServerFields(o)
	switch {
	case isAWSNodeClass(group, kind):
		return convertNodeClass(o, target)
	case group == karpenterGroup && kind == "NodePool":
		return convertNodePool(o, target, classes)
	case group == karpenterGroup && kind == "NodeOverlay":
		convertOverlay(o)
	case group == "" && kind == "Service":
		convertService(o)
	case kind != "CustomResourceDefinition":
		convertSelectors(o)
	}
	warnOfAWSServices(o)
	return nil
}

// objectsIn returns the object, or those of a List.
func objectsIn(node *yaml.Node) ([]*object, error) {
	o := &object{field: field{value: node}}
	if o.apiVersion() == "" || o.kind() == "" {
		return nil, errors.New("not a Kubernetes object: it needs apiVersion and kind")
	}
	if !strings.HasSuffix(o.kind(), "List") || !o.get("items").exists() {
		return []*object{o}, nil
	}
	if isAWSNodeClass(o.group(), strings.TrimSuffix(o.kind(), "List")) {
		o.get("apiVersion").setText("v1")
		o.get("kind").setText("List")
	}
	var objects []*object
	for i, item := range o.get("items").items() {
		inner, err := objectsIn(item.value)
		if err != nil {
			return nil, fmt.Errorf("items[%d]: %w", i, err)
		}
		objects = append(objects, inner...)
	}
	return objects, nil
}
