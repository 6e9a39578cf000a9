package loadbalancer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// informerLag is how long a companion that we made may be missing from the informer before it counts as deleted.
const informerLag = 5 * time.Second

// serviceCache shows our own writes before the informer does. A plan that missed one would give the same port on
// that node to another Frontend. The Reconciler's mutex guards it.
type serviceCache struct {
	lister  corelisters.ServiceLister
	written map[types.UID]writtenService
}

type writtenService struct {
	*corev1.Service
	at time.Time
}

func isNewer(a, b *corev1.Service) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order > 0
}

func (c *serviceCache) note(services []*corev1.Service, now time.Time) {
	for _, service := range services {
		if known, found := c.written[service.UID]; !found || isNewer(service, known.Service) {
			c.written[service.UID] = writtenService{service, now}
		}
	}
}

// list returns the Services that have or want addresses or ports, and all companions, oldest first.
func (c *serviceCache) list(now time.Time) []*corev1.Service {
	// A lister fails only on a selector.
	services, _ := c.lister.List(labels.Everything())
	unseen := maps.Clone(c.written)
	for i, cached := range services {
		if written, found := c.written[cached.UID]; found && isNewer(written.Service, cached) {
			services[i] = written.Service
		} else {
			delete(c.written, cached.UID)
		}
		delete(unseen, cached.UID)
	}
	for uid, written := range unseen {
		if servicespec.IsCompanion(written.Service) && now.Sub(written.at) < informerLag {
			services = append(services, written.Service)
		} else {
			delete(c.written, uid)
		}
	}
	services = slices.DeleteFunc(services, func(service *corev1.Service) bool {
		return !plan.MayHaveAddresses(service) && len(service.Status.LoadBalancer.Ingress) == 0 && !servicespec.IsCompanion(service)
	})
	slices.SortFunc(services, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return services
}

// membersOf pairs Services with their companions and endpoints. A companion whose Service has gone stands by itself,
// and takes up its ports until it is deleted.
func membersOf(services []*corev1.Service, endpointsOf func(*corev1.Service) nodes.Endpoints) (members []plan.Member) {
	companions := map[types.NamespacedName]*corev1.Service{}
	for _, service := range services {
		if servicespec.IsCompanion(service) {
			companions[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] = service
		}
	}
	paired := map[*corev1.Service]bool{}
	for _, service := range services {
		m := plan.Member{Service: service, Endpoints: endpointsOf(service)}
		if len(companions) > 0 && plan.MayHaveAddresses(service) {
			m.Companion = companions[types.NamespacedName{Namespace: service.Namespace, Name: servicespec.CompanionName(service)}]
		}
		if m.Companion != nil {
			m.CompanionEndpoints, paired[m.Companion] = endpointsOf(m.Companion), true
		}
		members = append(members, m)
	}
	return slices.DeleteFunc(members, func(m plan.Member) bool { return paired[m.Service] })
}
