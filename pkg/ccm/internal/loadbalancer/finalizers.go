package loadbalancer

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const restoreEvery = 2 * time.Second

// finalizers puts back the finalizer that kubectl replace takes off a Service. One without it does not fail over, and
// the library adds it again only if the ports or the like have changed too.
type finalizers struct {
	kube   kubernetes.Interface
	lister corelisters.ServiceLister
}

// restore returns the time until it should look again.
func (f finalizers) restore(ctx context.Context) time.Duration {
	// A lister fails only on a selector.
	services, _ := f.lister.List(labels.Everything())
	for _, service := range services {
		if !servicespec.IsOurs(service) || service.DeletionTimestamp != nil || servicehelpers.HasLBFinalizer(service) || !hasCondition(service) {
			continue
		}
		service = service.DeepCopy()
		service.Finalizers = append(service.Finalizers, servicehelpers.LoadBalancerCleanupFinalizer)
		// The library writes it through the status too, which is all that the role may allow.
		_, err := f.kube.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Restoring a finalizer", "service", klog.KObj(service))
		}
	}
	return restoreEvery
}
