// Package podtopology tells a pod's owner of a zone or sled constraint that cannot work on a rack.
//
// Such a constraint either leaves the pod pending with a message about topology domains, or is met by doing nothing,
// so that replicas which were meant to be apart share a sled. Neither Karpenter nor the scheduler says so.
package podtopology

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

const (
	interval = 10 * time.Second
	// restingInterval is for a cluster in which no such pod is new or pending.
	restingInterval = 5 * time.Minute
	// eventLife is how long the API server keeps an Event by default.
	eventLife = time.Hour
	// podsPerOwner keeps a large Deployment from raising thousands of Events that all say the same.
	podsPerOwner = 10
)

// Config is what the controller needs.
type Config struct {
	// Kube reads from a cache that has corepatch.TopologyIndex.
	Kube     client.Reader
	Recorder events.Recorder
	Clock    clock.PassiveClock
}

// Controller looks at all pods together, because one pod's problem depends on where the others are.
type Controller struct {
	Config
	reported time.Time
}

// NewController returns the controller.
func NewController(cfg Config) *Controller { return &Controller{Config: cfg} }

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.podtopology").Complete(periodic.Every(interval, "judging pods' topology", c.Report))
}

// Report is one pass.
func (c *Controller) Report(ctx context.Context) error {
	var list corev1.PodList
	if err := c.Kube.List(ctx, &list, client.MatchingFields{corepatch.TopologyIndex: corepatch.TopologyConcerns}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	var pods []*corev1.Pod
	due := c.Clock.Since(c.reported) >= restingInterval
	for i := range list.Items {
		if pod := &list.Items[i]; podutils.IsActive(pod) {
			pods = append(pods, pod)
			due = due || pod.Spec.NodeName == "" || pod.CreationTimestamp.After(c.reported.Add(-interval))
		}
	}
	if len(pods) == 0 || !due {
		return nil
	}
	cluster, err := corepatch.ReadTopology(ctx, c.Kube)
	if err != nil {
		return err
	}
	c.reported = c.Clock.Now()
	// Pending pods sort first.
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Spec.NodeName, b.Spec.NodeName), cmp.Compare(a.Name, b.Name))
	})
	judged := map[types.UID]int{}
	for _, pod := range pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			if judged[owner.UID]++; judged[owner.UID] > podsPerOwner {
				continue
			}
		}
		for _, problem := range cluster.Problems(pod) {
			c.Recorder.Publish(events.Event{
				InvolvedObject: pod, Type: corev1.EventTypeWarning, Reason: problem.Reason, Message: problem.Message,
				DedupeValues: []string{string(pod.UID), problem.Message}, DedupeTimeout: eventLife,
			})
		}
	}
	return nil
}
