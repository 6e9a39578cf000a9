package convert

import (
	"strings"

	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func convertOverlay(o *object) {
	spec := o.get("spec")
	convertExpressions(o, spec.get("requirements"), choosesAll)
	for _, f := range []field{spec.get("price"), spec.get("priceAdjustment")} {
		if f.text() != "" && !strings.HasSuffix(f.text(), "%") {
			o.comment(f, warning("Prices here are not dollars. Write this as a priceAdjustment in percent."))
		}
	}
	warnOfGate(o, options.NodeOverlayFeatureGate)
}

func warnOfGate(o *object, gate options.FeatureGate) {
	o.warn("It does nothing unless the provider's chart has featureGates." + gate.Name + "=true.")
}
