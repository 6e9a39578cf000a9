package bootstrap

import (
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// family is one way of joining.
type family struct {
	render func(join) ([]byte, error)
	// tokenGroup is the group that the distribution lets bootstrap a kubelet.
	tokenGroup string
}

const kubeadmTokenGroup = "system:bootstrappers:kubeadm:default-node-token"

var families = map[v1alpha1.BootstrapFamily]family{
	v1alpha1.FamilyKubeadm: {renderKubeadm, kubeadmTokenGroup},
	v1alpha1.FamilyRKE2:    {renderRKE2, "system:bootstrappers:rke2:default-node-token"},
	v1alpha1.FamilyK3s:     {renderK3s, "system:bootstrappers:k3s:default-node-token"},
	v1alpha1.FamilyTalos:   {renderTalos, "system:bootstrappers:nodes"},
	v1alpha1.FamilyCustom:  {renderCustom, kubeadmTokenGroup},
}

// render returns the user data, if it leaves at least spare bytes of the rack's limit.
func render(name v1alpha1.BootstrapFamily, j join, spare int) ([]byte, error) {
	family, known := families[name]
	if !known {
		return nil, invalid(ReasonInvalidSettings, "the bootstrap family %q is unknown", name)
	}
	if len(j.userData) > 2*MaxUserDataBytes {
		// Not even UTF-16 would fit, so there is no need to parse it.
		return nil, tooLarge(len(j.userData))
	}
	data, err := family.render(j)
	if err != nil {
		return nil, err
	}
	if size := len(data) + spare; size > MaxUserDataBytes {
		return nil, tooLarge(size)
	}
	return data, nil
}

func tooLarge(size int) error {
	return invalid(ReasonUserDataTooLarge,
		"user data and join settings need %d bytes, and the rack allows %d: move files into the image", size, MaxUserDataBytes)
}
