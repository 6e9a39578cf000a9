package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/companion"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// publisher tells kube-proxy and the user where a Frontend's addresses are, through its Services and their companions.
type publisher struct {
	f          *plan.Frontend
	kube       kubernetes.Interface
	companions companion.Client
	events     events
	// faults holds what prepare found, by Service.
	faults map[types.UID]error
	// written are the Services as this sync has left them, for the serviceCache.
	written []*corev1.Service
}

// prepare makes or updates the companions that the Members need, and says which ports are closed.
func (p *publisher) prepare(ctx context.Context) error {
	var errs []error
	p.faults = map[types.UID]error{}
	for _, m := range p.f.ActiveMembers() {
		var closed, err error
		if ports := m.Among(p.f.Decision.Closed); len(ports) > 0 {
			closed = p.events.on(m).warnIf(plan.ReasonPortsClosed, fmt.Errorf("%s: %s", servicespec.PortsClosed(ports), p.f.Decision.ClosedReason))
		}
		if warning := p.f.Decision.Warning; warning != "" {
			closed = cmp.Or(closed, p.events.on(m).warnIf(plan.ReasonNoBetterNode, errors.New(warning)))
		}
		if p.f.WantsCompanion(m) {
			err = p.ensureCompanion(ctx, m)
		}
		if errs = append(errs, err); !apierrors.IsConflict(err) {
			p.faults[m.Service.UID] = cmp.Or(err, closed)
		}
	}
	return errors.Join(errs...)
}

func (p *publisher) ensureCompanion(ctx context.Context, m *plan.Member) error {
	before := m.Companion
	err := p.companions.Ensure(ctx, m, p.f.Backend)
	if m.Companion != before {
		p.written = append(p.written, m.Companion)
	}
	// A sibling may have been quicker.
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return err
	}
	if m.CompanionFailed = true; m.Companion == nil && apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w; a companion counts as one more load balancer in a ResourceQuota", err)
	}
	return p.events.on(m).warnIf(plan.ReasonNoCompanion, err)
}

// publish makes every status say where the addresses are. A write fails if its Service has changed since the plan.
func (p *publisher) publish(ctx context.Context, faults plan.Faults) error {
	var errs []error
	for _, m := range p.f.ActiveMembers() {
		faults.Other = p.faults[m.Service.UID]
		readiness := p.f.Readiness(m, faults)
		if readiness.Reason == plan.ReasonNoNode && readiness.Problem != "" {
			p.events.on(m).warn(readiness.Reason, readiness.Problem)
		}
		publication := p.f.Publish(m, readiness, p.events.clock.Now())
		// The companion comes first: kube-proxy sees the writes in order, and must never find an IP in neither.
		err := p.write(ctx, &m.Companion, publication.Companion)
		if err == nil {
			err = p.write(ctx, &m.Service, publication.Service)
		}
		if errs = append(errs, err); err == nil {
			p.f.State.Published(publication)
		}
	}
	return errors.Join(errs...)
}

func (p *publisher) write(ctx context.Context, service **corev1.Service, updated *corev1.Service) error {
	if updated == nil || equality.Semantic.DeepEqual(updated.Status, (*service).Status) {
		return nil
	}
	written, err := p.kube.CoreV1().Services(updated.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	*service, written.ManagedFields, p.written = written, nil, append(p.written, written)
	return nil
}

// tidy deletes the companions that nothing needs any more.
func (p *publisher) tidy(ctx context.Context) error {
	var errs []error
	for _, m := range p.f.ActiveMembers() {
		if p.f.Index == 0 && m.HasSpareCompanion() {
			errs = append(errs, p.companions.Delete(ctx, m.Companion))
		}
	}
	return errors.Join(errs...)
}

// withdraw removes all that we wrote for a Service.
func (p *publisher) withdraw(ctx context.Context, service *corev1.Service) error {
	if err := p.companions.DeleteOf(ctx, service); err != nil {
		return err
	}
	services := p.kube.CoreV1().Services(service.Namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := services.Get(ctx, service.Name, metav1.GetOptions{})
		if err == nil && current.UID == service.UID && current.Spec.LoadBalancerClass == nil {
			meta.RemoveStatusCondition(&current.Status.Conditions, servicespec.ReadyCondition)
			meta.RemoveStatusCondition(&current.Status.Conditions, servicespec.ProxyCondition)
			current.Status.LoadBalancer = corev1.LoadBalancerStatus{}
			_, err = services.UpdateStatus(ctx, current, metav1.UpdateOptions{})
		}
		return utilerrors.FilterOut(err, apierrors.IsNotFound)
	})
}
