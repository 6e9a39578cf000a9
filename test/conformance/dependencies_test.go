//go:build conformance

package conformance

// The suites are built from Karpenter's module. These imports keep what they need in go.mod and go.sum.
import (
	_ "sigs.k8s.io/karpenter/pkg/test/expectations"
	_ "sigs.k8s.io/karpenter/test/pkg/environment/common"
)
