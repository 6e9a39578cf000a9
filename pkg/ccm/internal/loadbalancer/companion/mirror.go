package companion

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
)

const mirrorManager = "companion.k8s.oxide"

func mirrorPrefix(companion *corev1.Service) string { return companion.Name + "-mirror-" }

// mirror copies the EndpointSlices of a Service with no selector to its companion, as Kubernetes makes none for either.
// Once the companion has a selector, it removes the copies.
func (c Client) mirror(ctx context.Context, m *plan.Member) error {
	isMirror := func(name string) bool { return strings.HasPrefix(name, mirrorPrefix(m.Companion)) }
	hasSelector := len(m.Companion.Spec.Selector) > 0
	if hasSelector && !slices.ContainsFunc(slices.Collect(maps.Keys(m.CompanionEndpoints.Slices)), isMirror) {
		return nil
	}
	client := c.Kube.DiscoveryV1().EndpointSlices(m.Service.Namespace)
	list, err := client.List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + " in (" + m.Service.Name + "," + m.Companion.Name + ")"})
	if err != nil {
		return err
	}
	present, sources := map[string]*discoveryv1.EndpointSlice{}, []discoveryv1.EndpointSlice{}
	for _, slice := range list.Items {
		switch isCompanions := slice.Labels[discoveryv1.LabelServiceName] == m.Companion.Name; {
		case isCompanions && (!hasSelector || isMirror(slice.Name)):
			present[slice.Name] = &slice
		case !isCompanions && !hasSelector:
			sources = append(sources, slice)
		}
	}
	var errs []error
	for _, source := range sources {
		wanted := copyOf(source, m.Companion)
		switch old := present[wanted.Name]; {
		case old == nil:
			_, err = client.Create(ctx, wanted, metav1.CreateOptions{})
		case !equality.Semantic.DeepEqual(old.Endpoints, wanted.Endpoints) || !equality.Semantic.DeepEqual(old.Ports, wanted.Ports):
			wanted.ResourceVersion = old.ResourceVersion
			_, err = client.Update(ctx, wanted, metav1.UpdateOptions{})
		}
		errs = append(errs, err)
		delete(present, wanted.Name)
	}
	for name := range present {
		errs = append(errs, client.Delete(ctx, name, metav1.DeleteOptions{}))
	}
	return errors.Join(errs...)
}

func copyOf(source discoveryv1.EndpointSlice, companion *corev1.Service) *discoveryv1.EndpointSlice {
	// A slice's address type cannot be changed.
	sum := sha256.Sum256([]byte(source.Name + "/" + string(source.AddressType)))
	source.ObjectMeta = metav1.ObjectMeta{
		Namespace: companion.Namespace, Name: mirrorPrefix(companion) + hex.EncodeToString(sum[:5]), OwnerReferences: ownedBy(companion),
		Labels: map[string]string{discoveryv1.LabelServiceName: companion.Name, discoveryv1.LabelManagedBy: mirrorManager},
	}
	return &source
}
