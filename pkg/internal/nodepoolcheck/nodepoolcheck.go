// Package nodepoolcheck says why a NodePool can never launch a node.
//
// Karpenter calls a NodePool Ready once it is well formed and its NodeClass is ready. It does not ask whether any
// instance type meets the requirements, and it passes over a NodePool of another provider or of a feature whose gate is
// off. All of those then do nothing, in silence. The provider's Events and the plugin's findings both come from here.
//
// Only what lasts is judged. A full quota or a back-off is not a NodePool's fault.
package nodepoolcheck

import (
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/util/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// The reasons of problems. Each is the reason of an Event, and a value of a metric's label.
const (
	ForeignNodeClass  = "ForeignNodeClass"
	NodeClassNotFound = "NodeClassNotFound"
	Invalid           = "InvalidNodePool"
	NameTooLong       = "NameTooLong"
	ForeignLabel      = "ForeignLabel"
	SledRequired      = "SledRequired"
	LabelConflict     = "LabelConflict"
	NoInstanceType    = "NoInstanceType"
	MinValuesUnmet    = "MinValuesUnmet"
	LimitTooLow       = "LimitTooLow"
	FeatureGateOff    = "FeatureGateOff"
)

// Problem is one thing that has to change.
type Problem struct {
	Reason string `json:"reason"`
	// Message is a clause that names what is at fault. It does not name the object.
	Message string `json:"message"`
	// Fix is one or more sentences.
	Fix string `json:"fix"`
}

func (p Problem) String() string { return p.Message + ". " + p.Fix }

// IsOurs reports whether Karpenter leaves a NodePool to this provider.
func IsOurs(pool *karpv1.NodePool) bool {
	ref := pool.Spec.Template.Spec.NodeClassRef
	return ref != nil && ref.Group == v1alpha1.Group && ref.Kind == v1alpha1.Kind
}

// Diagnose lists all that keeps a NodePool from ever launching. Types are those that its NodeClass can launch on an
// empty rack. Where types or opts is nil, what depends on it is not judged.
func Diagnose(pool *karpv1.NodePool, types []*karpcloud.InstanceType, opts *options.Options) []Problem {
	var problems []Problem
	if ref := pool.Spec.Template.Spec.NodeClassRef; ref != nil && !IsOurs(pool) {
		// Only the provider that serves a NodePool makes it Ready.
		if isReady(pool) {
			return nil
		}
		problems = append(problems, Problem{
			Reason:  ForeignNodeClass,
			Message: fmt.Sprintf("its nodeClassRef names the %s %s of group %s, which no provider here serves", ref.Kind, ref.Name, ref.Group),
			Fix: "Delete the NodePool and create it again with group " + v1alpha1.Group + " and kind " + v1alpha1.Kind +
				"; `kubectl oxide convert` rewrites manifests from AWS.",
		})
	}
	problems = slices.Concat(problems, invalid(pool), longNames(pool))
	if opts != nil {
		if off := GateOff(pool, opts.FeatureGates); off != nil {
			problems = append(problems, *off)
		}
	}
	problems = append(problems, FalseLabels(pool)...)
	if types == nil {
		return problems
	}
	matching, unmet := match(slices.DeleteFunc(requirementsOf(pool), requirement.isForeign), candidatesOf(types))
	if len(unmet) > 0 {
		return append(problems, unmet...)
	}
	// A static NodePool's claims are not scheduled, so minValues means nothing there.
	if pool.Spec.Replicas == nil && (opts == nil || opts.MinValuesPolicy != options.MinValuesPolicyBestEffort) {
		problems = append(problems, unmetMinValues(pool, matching)...)
	}
	return append(problems, lowLimits(pool, matching)...)
}

// MissingNodeClass is the problem of a NodePool whose OxideNodeClass does not exist.
func MissingNodeClass(name string) Problem {
	return Problem{NodeClassNotFound, "the OxideNodeClass " + name + " does not exist", "Create it, or correct the NodePool's nodeClassRef."}
}

func isReady(pool *karpv1.NodePool) bool {
	for _, condition := range pool.Status.Conditions {
		if condition.Type == status.ConditionReady {
			return condition.IsTrue()
		}
	}
	return false
}

// longNames finds the names that cannot be the values of a NodeClaim's labels, so that the API server refuses each claim.
func longNames(pool *karpv1.NodePool) []Problem {
	var problems []Problem
	check := func(what, name string) {
		if len(name) > validation.LabelValueMaxLength {
			problems = append(problems, Problem{NameTooLong, fmt.Sprintf("the name of %s has %d characters, and becomes a label of its nodes", what, len(name)),
				fmt.Sprintf("Create it again under a name of at most %d.", validation.LabelValueMaxLength)})
		}
	}
	check("the NodePool", pool.Name)
	if ref := pool.Spec.Template.Spec.NodeClassRef; ref != nil {
		check("its NodeClass", ref.Name)
	}
	return problems
}

func invalid(pool *karpv1.NodePool) []Problem {
	for _, condition := range pool.Status.Conditions {
		if condition.Type == karpv1.ConditionTypeValidationSucceeded && condition.IsFalse() && condition.ObservedGeneration == pool.Generation {
			return []Problem{{Invalid, "Karpenter rejects it: " + condition.Message, "Correct what is named."}}
		}
	}
	return nil
}
