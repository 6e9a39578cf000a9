package nodepool

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
)

// recheckInterval is how long the ConfigMap is trusted not to have been edited or deleted.
const recheckInterval = 5 * time.Minute

// publisher writes the status when it changes.
type publisher struct {
	kube  client.Writer
	live  client.Reader
	clock clock.PassiveClock

	encoder providerstatus.Encoder
	// stored is what the API server held at storedAt.
	stored   corev1.ConfigMap
	storedAt time.Time
}

func (p *publisher) publish(ctx context.Context, status *providerstatus.Status) error {
	wanted, err := p.encoder.ConfigMap(status)
	if err != nil {
		return err
	}
	if sameData(&p.stored, wanted) && p.clock.Since(p.storedAt) < recheckInterval {
		return nil
	}
	// A write that fails may still have landed.
	p.storedAt = time.Time{}
	if err := p.write(ctx, wanted.DeepCopy()); err != nil {
		return fmt.Errorf("writing ConfigMap %s/%s: %w", wanted.Namespace, wanted.Name, err)
	}
	p.stored, p.storedAt = *wanted, p.clock.Now()
	return nil
}

func (p *publisher) write(ctx context.Context, wanted *corev1.ConfigMap) error {
	stored := &corev1.ConfigMap{}
	switch err := p.live.Get(ctx, client.ObjectKeyFromObject(wanted), stored); {
	case apierrors.IsNotFound(err):
		return p.kube.Create(ctx, wanted)
	case err != nil || sameData(stored, wanted):
		return err
	}
	stored.Data, stored.BinaryData = wanted.Data, wanted.BinaryData
	return p.kube.Update(ctx, stored)
}

func sameData(a, b *corev1.ConfigMap) bool {
	return maps.Equal(a.Data, b.Data) && maps.EqualFunc(a.BinaryData, b.BinaryData, bytes.Equal)
}
