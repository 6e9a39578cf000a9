package nodepoolcheck

import (
	"k8s.io/apimachinery/pkg/runtime"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// GateOff returns the problem of a static NodePool, a NodeOverlay or a CapacityBuffer that Karpenter ignores, or nil.
func GateOff(object runtime.Object, gates options.FeatureGates) *Problem {
	switch object := object.(type) {
	case *karpv1.NodePool:
		if object.Spec.Replicas != nil && !gates.StaticCapacity {
			return gateOff("it has replicas, and ", options.StaticCapacityFeatureGate)
		}
	case *overlays.NodeOverlay:
		if !gates.NodeOverlay {
			return gateOff("", options.NodeOverlayFeatureGate)
		}
	case *buffers.CapacityBuffer:
		if !gates.CapacityBuffer {
			return gateOff("", options.CapacityBufferFeatureGate)
		}
	}
	return nil
}

func gateOff(lead string, gate options.FeatureGate) *Problem {
	return &Problem{
		Reason:  FeatureGateOff,
		Message: lead + "the feature gate " + gate.Name + " is off",
		Fix:     "Set featureGates." + gate.Name + "=true in the values of the provider's chart.",
	}
}
