//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func (s *sim) nodes() []corev1.Node {
	s.t.Helper()
	var list corev1.NodeList
	s.must(s.Client.List(s.ctx, &list))
	return list.Items
}

func (s *sim) claims() []karpv1.NodeClaim {
	s.t.Helper()
	var list karpv1.NodeClaimList
	s.must(s.Client.List(s.ctx, &list))
	return list.Items
}

// pods returns those labelled app=name.
func (s *sim) pods(name string) []corev1.Pod {
	s.t.Helper()
	var list corev1.PodList
	s.must(s.Client.List(s.ctx, &list, client.MatchingLabels{"app": name}))
	return list.Items
}

// instanceOf returns the instance with a provider ID.
func (s *sim) instanceOf(providerID string) rack.Instance {
	s.t.Helper()
	instance, found := s.Rack.Instance(strings.TrimPrefix(providerID, "oxide://"))
	if !found {
		s.t.Fatalf("no instance has the provider ID %q", providerID)
	}
	return instance
}

func (s *sim) scale(deployment *appsv1.Deployment, replicas int) {
	s.t.Helper()
	s.patch(deployment, `{"spec":{"replicas":%d}}`, replicas)
}

// awaitPods waits until exactly count pods are labelled app=name, all of them ready.
func (s *sim) awaitPods(name string, count int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%d pods of %s are ready", count, name), func() error {
		pods, ready := s.pods(name), 0
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && podIsReady(pod) {
				ready++
			}
		}
		return errors.Join(want("pods", len(pods), count), want("ready pods", ready, count))
	})
}

func podIsReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// awaitClaims waits until there are exactly count NodeClaims, all initialised and none being deleted.
func (s *sim) awaitClaims(count int) (claims []karpv1.NodeClaim) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%d NodeClaims are initialised", count), func() error {
		claims = s.claims()
		for _, claim := range claims {
			if claim.DeletionTimestamp != nil || !claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized) {
				return fmt.Errorf("%s is not initialised, or is being deleted", claim.Name)
			}
		}
		return want("NodeClaims", len(claims), count)
	})
	return claims
}

// awaitHolder waits until the Service's status names a floating IP and the instance that holds it on the rack.
func (s *sim) awaitHolder(service *corev1.Service) (address string, holder rack.Instance) {
	s.t.Helper()
	s.eventually(service.Name+" is served", func() error {
		s.refresh(service)
		listed := map[string]bool{}
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			listed[ingress.IP] = true
		}
		for _, ip := range s.Rack.State().FloatingIPs {
			if !listed[ip.IP.String()] || ip.InstanceID == "" {
				continue
			}
			instance, found := s.Rack.Instance(ip.InstanceID)
			if found && (listed[instance.NICs[0].IPv4.String()] || listed[instance.NICs[0].IPv6.String()]) {
				address, holder = ip.IP.String(), instance
				return nil
			}
		}
		return fmt.Errorf("its status lists %v", service.Status.LoadBalancer.Ingress)
	})
	return address, holder
}

// awaitEvent waits for an Event whose reason and message together contain all the texts.
func (s *sim) awaitEvent(texts ...string) (found corev1.Event) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("an Event says %q", texts), func() error {
		var list corev1.EventList
		s.must(s.Client.List(s.ctx, &list))
		for _, found = range list.Items {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(found.Reason+" "+found.Message, text) }) {
				return nil
			}
		}
		return fmt.Errorf("none of %d does", len(list.Items))
	})
	return found
}

// awaitEmptyRack waits until all that the cluster made is gone, and requires that it touched nothing else.
func (s *sim) awaitEmptyRack() {
	s.t.Helper()
	s.eventually("the rack is as it began", func() error { return want("left", strings.Join(s.Rack.Leftovers(), ", "), "") })
	s.must(want("writes to what is not ours", strings.Join(s.Rack.Tampered(), ", "), ""))
}
