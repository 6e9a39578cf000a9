package placeholder

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Settings say whether and where placeholders run.
type Settings struct {
	Enabled   bool
	Namespace string
	// Image is the cloud controller manager's own.
	Image            string
	ImagePullSecrets []string
}

// Sync makes the placeholder Deployments match the groups.
func Sync(ctx context.Context, kube kubernetes.Interface, settings Settings, groups []Group) error {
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
		if err := deployments.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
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
