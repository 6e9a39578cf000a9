// Package companion keeps the Service that stands beside a user's, to list what kube-proxy has to catch.
//
// kube-proxy does not care which Service lists an IP. A companion has the user's ports, endpoints, traffic policy, affinity
// and source ranges, so it serves the same. Its loadBalancerClass keeps every other controller off it, and makes Cilium
// leave the IP's other ports alone. It has none of the user's labels and annotations, so GitOps tools do not prune it,
// and external-dns does not publish it. Package plan decides when there is one, and what its status lists.
package companion

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// proxyNameLabel hands a Service to some other proxy than kube-proxy.
const proxyNameLabel = "service.kubernetes.io/service-proxy-name"

// Client writes companions.
type Client struct{ Kube kubernetes.Interface }

// Ensure makes a Member's companion, or brings it up to date, and sets it in the Member. Backend may be nil.
func (c Client) Ensure(ctx context.Context, m *plan.Member, backend *plan.Backend) error {
	services, wanted := c.Kube.CoreV1().Services(m.Service.Namespace), build(m, backend)
	var written *corev1.Service
	var err error
	switch {
	case m.Companion == nil:
		written, err = services.Create(ctx, wanted, metav1.CreateOptions{})
	case !equality.Semantic.DeepEqual(wanted, m.Companion):
		written, err = services.Update(ctx, wanted, metav1.UpdateOptions{})
	}
	if err == nil && written != nil {
		m.Companion, written.ManagedFields = written, nil
	}
	if err == nil {
		err = c.mirror(ctx, m)
	}
	if err != nil {
		return fmt.Errorf("writing companion Service %s: %w", wanted.Name, err)
	}
	return nil
}

// Delete removes a companion, unless it has changed since it was read.
func (c Client) Delete(ctx context.Context, companion *corev1.Service) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &companion.UID, ResourceVersion: &companion.ResourceVersion}}
	if err := c.Kube.CoreV1().Services(companion.Namespace).Delete(ctx, companion.Name, options); utilerrors.FilterOut(err, apierrors.IsNotFound) != nil {
		return fmt.Errorf("deleting companion Service %s: %w", companion.Name, err)
	}
	return nil
}

// HasOne asks the API server whether a Service has a companion. A cache may lack one that was just made.
func (c Client) HasOne(ctx context.Context, service *corev1.Service) (bool, error) {
	companion, err := c.get(ctx, service)
	return companion != nil, err
}

// DeleteOf removes a Service's companion, if it has one.
func (c Client) DeleteOf(ctx context.Context, service *corev1.Service) error {
	companion, err := c.get(ctx, service)
	if companion == nil {
		return err
	}
	return c.Delete(ctx, companion)
}

func (c Client) get(ctx context.Context, service *corev1.Service) (*corev1.Service, error) {
	found, err := c.Kube.CoreV1().Services(service.Namespace).Get(ctx, servicespec.CompanionName(service), metav1.GetOptions{})
	if err != nil || !servicespec.IsCompanion(found) {
		return nil, utilerrors.FilterOut(err, apierrors.IsNotFound)
	}
	return found, nil
}

// build changes only our fields of the present companion, so that what the API server or a webhook has added stays.
func build(m *plan.Member, backend *plan.Backend) *corev1.Service {
	user, companion := m.Service.DeepCopy(), m.Companion.DeepCopy()
	if companion == nil {
		companion = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: user.Namespace, Name: servicespec.CompanionName(user)}}
	}
	companion.OwnerReferences = ownedBy(user)
	metav1.SetMetaDataLabel(&companion.ObjectMeta, servicespec.CompanionOf, user.Name)
	// Kubernetes would otherwise bring back the last pods of a selector that has been removed.
	metav1.SetMetaDataLabel(&companion.ObjectMeta, discoveryv1.LabelSkipMirror, "true")
	copyKey(&companion.Labels, user.Labels, proxyNameLabel)
	copyKey(&companion.Annotations, user.Annotations, corev1.AnnotationTopologyMode)
	copyKey(&companion.Annotations, user.Annotations, corev1.AnnotationLoadBalancerSourceRangesKey)

	spec := &companion.Spec
	spec.Type, spec.LoadBalancerClass, spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(servicespec.CompanionClass), new(false)
	spec.IPFamilies, spec.IPFamilyPolicy, spec.LoadBalancerSourceRanges = user.Spec.IPFamilies, user.Spec.IPFamilyPolicy, user.Spec.LoadBalancerSourceRanges
	spec.Selector, spec.PublishNotReadyAddresses = user.Spec.Selector, user.Spec.PublishNotReadyAddresses
	spec.ExternalTrafficPolicy, spec.TrafficDistribution = user.Spec.ExternalTrafficPolicy, user.Spec.TrafficDistribution
	spec.SessionAffinity, spec.SessionAffinityConfig = user.Spec.SessionAffinity, user.Spec.SessionAffinityConfig
	if len(spec.ClusterIPs) > len(spec.IPFamilies) {
		spec.ClusterIPs = spec.ClusterIPs[:len(spec.IPFamilies)]
	}
	if backend != nil {
		spec.Selector, spec.PublishNotReadyAddresses, spec.ExternalTrafficPolicy = backend.Selector, false, corev1.ServiceExternalTrafficPolicyLocal
	}
	spec.Ports = nil
	for _, port := range user.Spec.Ports {
		key := servicespec.NewPort(port.Port, port.Protocol)
		if port.NodePort = 0; backend != nil {
			port.TargetPort = intstr.FromInt32(backend.TargetPorts[key])
		}
		if slices.Contains(m.OpenPorts(), key) {
			spec.Ports = append(spec.Ports, port)
		}
	}
	return companion
}

// ownedBy does not block the owner's deletion, which would take the right to change its finalizers.
func ownedBy(service *corev1.Service) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID, Controller: new(true)}}
}

func copyKey(to *map[string]string, from map[string]string, key string) {
	value, found := from[key]
	switch {
	case !found:
		delete(*to, key)
	case *to == nil:
		*to = map[string]string{key: value}
	default:
		(*to)[key] = value
	}
}
