// Package apis holds the provider's CustomResourceDefinitions.
package apis

import (
	_ "embed"

	"github.com/awslabs/operatorpkg/object"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

//go:embed crds/karpenter.k8s.oxide_oxidenodeclasses.yaml
var nodeClassCRD []byte

// CRDs are the provider's own definitions. Karpenter's are in sigs.k8s.io/karpenter/pkg/apis.
var CRDs = []*apiextensionsv1.CustomResourceDefinition{
	object.Unmarshal[apiextensionsv1.CustomResourceDefinition](nodeClassCRD),
}
