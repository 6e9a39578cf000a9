package health

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

// callTime bounds a write, which hangs while its sled is away. The rack finishes it without us, and a later pass looks.
const callTime = 10 * time.Second

// healer carries out verdicts. Each step can be repeated.
type healer struct {
	*Config
	marks  marker
	report reporter
}

func (h healer) treat(ctx context.Context, v verdict) error {
	// The object has changed or gone since the survey, and the next pass will see how.
	if err := h.apply(ctx, &v); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

func (h healer) apply(ctx context.Context, v *verdict) error {
	if !v.joined {
		if v.action == dropLaunch {
			return h.dropLaunch(ctx, v.machine)
		}
		return nil
	}
	h.report.hold(*v)
	h.keepQuota(v.machine)
	if v.action == start || v.action == reboot {
		v.outage.Tried = h.Clock.Now()
	}
	if err := h.marks.record(ctx, v); err != nil {
		return err
	}
	if err := h.marks.hold(ctx, v); err != nil {
		return err
	}
	switch v.action {
	case start:
		return h.start(ctx, v)
	case reboot:
		return h.reboot(ctx, v)
	case releasePods:
		return h.releasePods(ctx, v)
	case replace:
		return h.replace(ctx, v)
	}
	return nil
}

// keepQuota leaves room for a node with data to start. The rack charges no vCPU or memory for it meanwhile, and on a
// full rack the nodes that its released pods ask for would take that room, and shut it out for good.
func (h healer) keepQuota(m machine) {
	switch {
	case !m.data:
	case !m.deleting() && (m.owedStart() || m.instance.State == oxide.Starting):
		h.Quota.Extend(m.claim.UID, oxide.Resources{CPUs: m.instance.CPUs, Memory: m.instance.Memory})
	default:
		h.Quota.Commit(m.claim.UID)
	}
}

// confirm reports whether the instance is still as the snapshot had it.
func (h healer) confirm(ctx context.Context, m machine) (bool, error) {
	found, err := h.Inventory.Instances.Read(ctx, m.instance.ID)
	if oxide.IgnoreGone(err) != nil {
		return false, fmt.Errorf("confirming the state of NodeClaim %s: %w", m.claim.Name, err)
	}
	if oxide.IsGone(err) {
		return m.gone(), nil
	}
	return found.State == m.instance.State && found.StateChanged.Equal(m.instance.StateChanged), nil
}

func (h healer) call(ctx context.Context, m machine, write func(context.Context, string) (oxide.Instance, error)) (oxide.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	return write(ctx, m.instance.ID)
}

func (h healer) dropLaunch(ctx context.Context, m machine) error {
	if same, err := h.confirm(ctx, m); !same {
		return err
	}
	if err := h.deleteClaim(ctx, m); err != nil {
		return err
	}
	h.report.deadLaunch(m)
	return nil
}

func (h healer) start(ctx context.Context, v *verdict) error {
	if same, err := h.confirm(ctx, v.machine); !same {
		return err
	}
	_, err := h.call(ctx, v.machine, h.Inventory.StartInstance)
	h.report.started(v.machine, err)
	if err != nil {
		return nil //nolint:nilerr // It is expected while a sled is away, and has been reported.
	}
	// The Node's other taints keep pods off it until it is Ready.
	return h.marks.patchNode(ctx, &v.machine, readmit)
}

func (h healer) reboot(ctx context.Context, v *verdict) error {
	if same, err := h.confirm(ctx, v.machine); !same {
		return err
	}
	if _, err := h.call(ctx, v.machine, h.Inventory.RebootInstance); err != nil {
		return fmt.Errorf("rebooting the instance of NodeClaim %s: %w", v.claim.Name, err)
	}
	h.report.rebooted(v.machine)
	v.outage.Rebooted = true
	return h.marks.record(ctx, v)
}

// releasePods leaves an instance that is starting as it is. Its old guest is gone, the next has not begun, and the
// rack cannot stop it: it waits for its sled, and runs as soon as that is back.
func (h healer) releasePods(ctx context.Context, v *verdict) error {
	if same, err := h.confirm(ctx, v.machine); !same {
		return err
	}
	if v.instance.State == oxide.Failed {
		if stopped, err := h.stop(ctx, v); !stopped {
			return err
		}
	}
	if err := h.marks.patchNode(ctx, &v.machine, release); err != nil {
		return err
	}
	h.report.released(v.machine)
	// Kubernetes gets time to remove the pods before the kubelet could find them again.
	v.outage.Tried = h.Clock.Now()
	return h.marks.record(ctx, v)
}

// stop keeps the rack from restarting an instance, which would run a second copy of the pods that we release.
func (h healer) stop(ctx context.Context, v *verdict) (stopped bool, err error) {
	v.nextNote = ownership.StopNote(v.instance, h.Clock.Now())
	if err := h.marks.hold(ctx, v); err != nil {
		return false, err
	}
	found, err := h.call(ctx, v.machine, h.Inventory.StopInstance)
	if err != nil {
		return false, fmt.Errorf("stopping the instance of NodeClaim %s: %w", v.claim.Name, err)
	}
	return found.State == oxide.Stopped, nil
}

// replace removes a node without a drain, which would hang with no kubelet.
func (h healer) replace(ctx context.Context, v *verdict) error {
	if !v.deleting() && h.paused(ctx).Reason != "" {
		return nil
	}
	if fenced, err := h.fence(ctx, v); !fenced {
		return err
	}
	if err := h.marks.patchNode(ctx, &v.machine, release); err != nil {
		return err
	}
	if v.data && !v.deleting() {
		if err := h.marks.annotate(ctx, &v.machine, map[string]string{nodedata.AnnotationDisks: nodedata.Keep}); err != nil {
			return err
		}
	}
	// With its grace period over, Karpenter deletes the pods rather than evict them, so that no PDB can block it.
	if err := nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, h.Kube, v.claim.DeepCopy(), h.Clock.Now().UTC()); err != nil {
		return fmt.Errorf("annotating NodeClaim %s: %w", v.claim.Name, err)
	}
	if v.deleting() {
		return nil
	}
	if err := h.deleteClaim(ctx, v.machine); err != nil {
		return err
	}
	h.report.deadNode(v.machine)
	return nil
}

// fence reports whether the node can run none of its pods any more.
func (h healer) fence(ctx context.Context, v *verdict) (bool, error) {
	if v.node == nil && !v.off() {
		// Kubernetes has dropped the pods with the Node, and the termination will stop the instance.
		err := h.Live.Get(ctx, client.ObjectKey{Name: v.claim.Status.NodeName}, &corev1.Node{})
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	if same, err := h.confirm(ctx, v.machine); !same || v.instance.State == oxide.Stopped {
		return same, err
	}
	stopped, err := h.stop(ctx, v)
	if err != nil && v.instance.State == oxide.Starting {
		// Its sled is away. As with releasePods no guest runs, and the termination will go on trying.
		return h.confirm(ctx, v.machine)
	}
	return stopped, err
}

func (h healer) deleteClaim(ctx context.Context, m machine) error {
	if err := h.Kube.Delete(ctx, m.claim.DeepCopy(), client.Preconditions{UID: &m.claim.UID}); err != nil {
		return fmt.Errorf("deleting NodeClaim %s: %w", m.claim.Name, err)
	}
	return nil
}
