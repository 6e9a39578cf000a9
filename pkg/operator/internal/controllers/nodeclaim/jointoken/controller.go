// Package jointoken removes a node's join token once the node has joined or its NodeClaim is gone.
//
// The token is in the instance's user data, where the node's own pods may be able to read it, and anyone who has it can
// join a machine to the cluster. Kubernetes deletes a bootstrap token only when it expires, so we delete ours as soon
// as it has done its job.
package jointoken

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
)

const (
	// interval is the time between passes. Only nodes that are joining have tokens, so a pass is one short
	// list however large the cluster is, and Secrets need no watch.
	interval = 10 * time.Second
	// gracePeriod is the least age at which a token with no NodeClaim is collected.
	gracePeriod = 30 * time.Second
)

// Options is what the controller needs.
type Options struct {
	// Client reads NodeClaims from the cache and deletes Secrets.
	Client client.Client
	// Reader reads from the API server.
	Reader client.Reader
	Clock  clock.PassiveClock
	// ReportOnly leaves tokens whose NodeClaim is gone to expire. Used tokens are removed regardless.
	ReportOnly bool
}

// Controller removes join tokens.
type Controller struct {
	Options
}

// NewController returns the controller.
func NewController(options Options) *Controller { return &Controller{Options: options} }

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.jointoken").Complete(periodic.Every(interval, "removing join tokens", c.Sweep))
}

// Sweep makes one pass over our tokens.
func (c *Controller) Sweep(ctx context.Context) error {
	var tokens corev1.SecretList
	err := c.Reader.List(ctx, &tokens, client.InNamespace(metav1.NamespaceSystem), client.HasLabels{bootstrap.TokenOwnerLabel})
	if err != nil {
		return fmt.Errorf("listing join tokens: %w", err)
	}
	var errs []error
	for i := range tokens.Items {
		token := &tokens.Items[i]
		spent, err := c.isSpent(ctx, token)
		if spent {
			err = client.IgnoreNotFound(c.Client.Delete(ctx, token, client.Preconditions{UID: &token.UID}))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("removing %s: %w", token.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) isSpent(ctx context.Context, token *corev1.Secret) (bool, error) {
	if token.Type != corev1.SecretTypeBootstrapToken {
		return false, nil
	}
	claim, err := owner(ctx, c.Client, token)
	if err != nil {
		return false, err
	}
	if claim != nil {
		return !claim.DeletionTimestamp.IsZero() || claim.StatusConditions().IsTrue(karpv1.ConditionTypeRegistered), nil
	}
	if c.Clock.Since(token.CreationTimestamp.Time) < gracePeriod {
		return false, nil
	}
	if c.ReportOnly {
		log.FromContext(ctx).V(1).Info("leaving a join token whose NodeClaim is gone to expire", "Secret", token.Name)
		return false, nil
	}
	claim, err = owner(ctx, c.Reader, token)
	return err == nil && claim == nil, err
}

// owner returns the token's NodeClaim, or nil if that is gone.
func owner(ctx context.Context, reader client.Reader, token *corev1.Secret) (*karpv1.NodeClaim, error) {
	claim := &karpv1.NodeClaim{}
	err := reader.Get(ctx, client.ObjectKey{Name: token.Annotations[bootstrap.TokenOwnerNameAnnotation]}, claim)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if string(claim.UID) != token.Labels[bootstrap.TokenOwnerLabel] {
		return nil, nil
	}
	return claim, nil
}
