package placeholder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

// Settings say whether and where placeholders run.
type Settings struct {
	Enabled   bool
	Namespace string
	// Image is the cloud controller manager's own.
	Image            string
	ImagePullSecrets []string
}

// Controller keeps the placeholder Deployments as they were last wanted. Until any are, it leaves them alone.
type Controller struct {
	Kube     kubernetes.Interface
	Settings Settings
	wanted   atomic.Pointer[[]Group]
}

// Want sets the groups, and reports whether they have changed.
func (c *Controller) Want(groups []Group) bool {
	before := c.wanted.Swap(&groups)
	return before == nil || !slices.Equal(*before, groups)
}

// Sync writes what differs, and returns the time until it should look again.
func (c *Controller) Sync(ctx context.Context) time.Duration {
	if groups := c.wanted.Load(); groups != nil {
		if err := syncGroups(ctx, c.Kube, c.Settings, *groups); err != nil {
			klog.FromContext(ctx).Error(err, "Updating port placeholders")
			return 5 * time.Second
		}
	}
	return time.Minute
}

func syncGroups(ctx context.Context, kube kubernetes.Interface, settings Settings, groups []Group) error {
	deployments := kube.AppsV1().Deployments(settings.Namespace)
	list, err := deployments.List(ctx, metav1.ListOptions{LabelSelector: portLabel})
	if err != nil {
		return fmt.Errorf("listing placeholders: %w", err)
	}
	surplus := map[string]*appsv1.Deployment{}
	for i := range list.Items {
		surplus[list.Items[i].Name] = &list.Items[i]
	}
	var errs []error
	for _, group := range groups {
		wanted, err := settings.deployment(group)
		if err != nil {
			return err
		}
		errs = append(errs, apply(ctx, kube, surplus[wanted.Name], wanted))
		delete(surplus, wanted.Name)
	}
	for name := range surplus {
		errs = append(errs, utilerrors.FilterOut(deployments.Delete(ctx, name, metav1.DeleteOptions{}), apierrors.IsNotFound))
	}
	return errors.Join(errs...)
}

func apply(ctx context.Context, kube kubernetes.Interface, current, wanted *appsv1.Deployment) error {
	deployments := kube.AppsV1().Deployments(wanted.Namespace)
	if current == nil {
		_, err := kube.SchedulingV1().PriorityClasses().Create(ctx, priorityClass(), metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		_, err = deployments.Create(ctx, wanted, metav1.CreateOptions{})
		return err
	}
	if equality.Semantic.DeepDerivative(wanted.Spec, current.Spec) {
		return nil
	}
	current.Spec = wanted.Spec
	_, err := deployments.Update(ctx, current, metav1.UpdateOptions{})
	return err
}
