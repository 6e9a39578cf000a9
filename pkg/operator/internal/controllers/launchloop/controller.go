package launchloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
)

const (
	interval = 2 * time.Second
	// forgetAfter ends the history of a pod that Karpenter no longer plans for.
	forgetAfter = 10 * time.Minute
	// maxRecorded keeps the record within a ConfigMap's size. Further pods have only their Events.
	maxRecorded = 1000
)

// Config is what the controller needs.
type Config struct {
	Guard *Guard
	// Kube reads from the cache, and Live from the API server.
	Kube     client.Client
	Live     client.Reader
	Recorder events.Recorder
}

// Controller reports the guard's halts, keeps them across restarts, and ends those whose cause may be gone.
type Controller struct {
	Config
	// stored is the record's data, and nil until that has been read.
	stored map[string]string
	tried  sync.Once
}

// NewController returns the controller.
func NewController(cfg Config) *Controller { return &Controller{Config: cfg} }

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.launchloop").Complete(periodic.Every(interval, "reporting halted launches", c.Report))
}

// Report is one pass.
func (c *Controller) Report(ctx context.Context) error {
	if c.stored == nil {
		err := c.restore(ctx)
		// A record that cannot be read must not hold up launches.
		c.tried.Do(func() { close(c.Guard.restored) })
		if err != nil {
			return err
		}
	}
	config, err := c.configuration(ctx)
	if err != nil {
		return err
	}
	var halts []halt.Halt
	for _, h := range c.halts(config) {
		pod := &corev1.Pod{}
		object := client.Object(pod)
		if h.Buffer {
			object = &buffers.CapacityBuffer{}
		}
		if err := c.Kube.Get(ctx, client.ObjectKey{Namespace: h.Namespace, Name: h.Name}, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading %s %s/%s: %w", h.Kind(), h.Namespace, h.Name, err)
		}
		if object.GetUID() != h.UID || pod.Spec.NodeName != h.Node {
			c.Guard.update(func(pods map[types.UID]*history) { delete(pods, h.UID) })
			continue
		}
		halts = append(halts, h)
		c.Recorder.Publish(events.Event{
			InvolvedObject: object, Type: corev1.EventTypeWarning, Reason: halt.Reason, Message: h.Message(),
			DedupeValues: []string{string(h.UID), h.Until.String()}, DedupeTimeout: 30 * time.Minute,
		})
	}
	c.Guard.metrics.halted.Set(float64(len(halts)))
	return c.store(ctx, halts[:min(len(halts), maxRecorded)])
}

// halts returns those that hold. It forgets the pods that are gone, and those that were halted before an edit.
func (c *Controller) halts(config string) (halts []halt.Halt) {
	now := c.Guard.clock.Now()
	c.Guard.update(func(pods map[types.UID]*history) {
		for uid, h := range pods {
			if h.halts > 0 {
				h.config = cmp.Or(h.config, config)
			}
			switch {
			case h.halts > 0 && h.config != config, !h.isHalted(now) && now.Sub(h.seen) > forgetAfter:
				delete(pods, uid)
			case h.isHalted(now):
				halts = append(halts, halt.Halt{
					Namespace: h.pod.Namespace, Name: h.pod.Name, UID: uid, Buffer: h.buffer, Node: h.node,
					NodeClaims: slices.Clone(h.wasted), NodePool: h.nodePool, Cause: h.cause, Until: h.until.UTC().Truncate(time.Second),
				})
			}
		}
	})
	slices.SortFunc(halts, func(a, b halt.Halt) int { return cmp.Compare(a.UID, b.UID) })
	return halts
}

// configuration changes whenever a user's edit may have changed what is launched for a pod.
func (c *Controller) configuration(ctx context.Context) (string, error) {
	nodePools, nodeClasses := &karpv1.NodePoolList{}, &v1alpha1.OxideNodeClassList{}
	if err := errors.Join(c.Kube.List(ctx, nodePools, client.UnsafeDisableDeepCopy), c.Kube.List(ctx, nodeClasses, client.UnsafeDisableDeepCopy)); err != nil {
		return "", fmt.Errorf("listing NodePools and NodeClasses: %w", err)
	}
	var parts []string
	for i := range nodePools.Items {
		// A static NodePool launches for no pod, and may be scaled all day.
		if nodePool := &nodePools.Items[i]; nodePool.Spec.Replicas == nil {
			parts = append(parts, fmt.Sprint(nodePool.UID, "/", nodePool.Generation))
		}
	}
	for i := range nodeClasses.Items {
		nodeClass := &nodeClasses.Items[i]
		parts = append(parts, fmt.Sprint(nodeClass.UID, "/", nodeClass.Generation))
		if image := nodeClass.Status.Image; image != nil {
			parts = append(parts, image.ID)
		}
	}
	slices.Sort(parts)
	return "[" + strings.Join(parts, " ") + "]", nil
}

func (c *Controller) restore(ctx context.Context) error {
	record := halt.Record(nil)
	if err := c.Live.Get(ctx, client.ObjectKeyFromObject(record), record); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the ConfigMap %s: %w", halt.ConfigMap, err)
	}
	halts, err := halt.Parse(record)
	if err != nil {
		log.FromContext(ctx).Error(err, "replacing the record of halted launches")
	}
	c.Guard.update(func(pods map[types.UID]*history) {
		for _, h := range halts {
			pods[h.UID] = &history{
				pod: client.ObjectKey{Namespace: h.Namespace, Name: h.Name}, buffer: h.Buffer, node: h.Node, seen: c.Guard.clock.Now(),
				wasted: h.NodeClaims, cause: h.Cause, nodePool: h.NodePool, halts: 1, until: h.Until,
			}
		}
	})
	c.stored = map[string]string{}
	maps.Copy(c.stored, record.Data)
	return nil
}

func (c *Controller) store(ctx context.Context, halts []halt.Halt) error {
	record := halt.Record(halts)
	data := maps.Clone(record.Data)
	if maps.Equal(data, c.stored) {
		return nil
	}
	err := c.Kube.Update(ctx, record)
	if apierrors.IsNotFound(err) {
		err = c.Kube.Create(ctx, halt.Record(halts))
	}
	if err != nil {
		return fmt.Errorf("writing the ConfigMap %s: %w", halt.ConfigMap, err)
	}
	c.stored = data
	return nil
}
