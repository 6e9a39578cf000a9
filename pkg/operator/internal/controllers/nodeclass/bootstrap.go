package nodeclass

import (
	"context"
	"errors"
	"fmt"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// largest has the longest kubelet settings, and the most room for reservations.
var largest = instancetype.Shape{CPUs: oxide.MaxCPUs, MemoryGiB: oxide.MaxMemoryGiB}

func validateBootstrap(ctx context.Context, provider *bootstrap.Provider, nodeClass *v1alpha1.OxideNodeClass) error {
	if faults := nodeClass.Annotations[v1alpha1.AnnotationUndecodable]; faults != "" {
		return &problem{"InvalidValue", faults}
	}
	if exhausted := instancetype.Exhausted(nodeClass, largest); len(exhausted) > 0 {
		return problemf("NothingAllocatable", "The kubelet's reservations and eviction thresholds leave no %s on any shape. Lower them or, for storage, make the disk larger.", exhausted[0])
	}
	err := provider.Validate(ctx, nodeClass, instancetype.Kubelet(nodeClass, largest))
	if invalid, ok := errors.AsType[*bootstrap.InvalidError](err); ok {
		return &problem{invalid.Reason, invalid.Message}
	}
	return err
}

// maxKubeletLag is how many minor versions a kubelet may be behind the API server. It may never be ahead.
const maxKubeletLag = 3

// checkKubeletSkew finds nothing wrong until a node has shown the image's version.
func checkKubeletSkew(ctx context.Context, l *lookups, apiServer discovery.ServerVersionInterface, nodeClass *v1alpha1.OxideNodeClass) error {
	image := nodeClass.Status.Image
	if image == nil {
		return nil
	}
	record := nodeClass.Status.ImageRecord(image.ID)
	if record == nil || record.KubeletVersion == "" {
		return nil
	}
	info, err := l.version.get(ctx, l, "", func(context.Context) (*version.Info, error) { return apiServer.ServerVersion() })
	if err != nil {
		return fmt.Errorf("reading the API server's version: %w", err)
	}
	server, serverErr := utilversion.ParseGeneric(info.GitVersion)
	kubelet, kubeletErr := utilversion.ParseGeneric(record.KubeletVersion)
	if err := errors.Join(serverErr, kubeletErr); err != nil {
		return fmt.Errorf("comparing versions: %w", err)
	}
	if lag := int(server.Minor()) - int(kubelet.Minor()); lag < 0 || lag > maxKubeletLag {
		return problemf("KubeletSkew", "Image %s has kubelet %s, which API server %s does not support. Use an image of the same minor version, or up to %d older.",
			image.Name, record.KubeletVersion, info.GitVersion, maxKubeletLag)
	}
	return nil
}
