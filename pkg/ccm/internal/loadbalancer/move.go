package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// proxyLag is how long kube-proxy may take to act on a status: its least sync period of 1 s, and a margin.
const proxyLag = 1250 * time.Millisecond

// move brings the addresses to the target, or off every node if there is none. A planned move first
// announces the target, which writeStatus puts in the status, and returns the time at which to go on.
func (j *job) move(ctx context.Context) (resumeAt time.Time, err error) {
	misplaced := slices.ContainsFunc(j.holding.Serving, j.isMisplaced)
	if !misplaced || j.target == nil || j.target == j.holder || !j.graceful {
		j.announced = ""
	}
	if j.stuck = false; !misplaced {
		if !j.isInPlace() || slices.Contains(j.listed, j.target) {
			j.movingSince = time.Time{}
		}
		return time.Time{}, nil
	}
	if j.target != nil && j.movingSince.IsZero() {
		j.movingSince = j.Clock.Now()
	}
	if j.graceful && j.target != nil && j.target != j.holder {
		if j.announced != j.target.Name {
			j.announced = j.target.Name
			if err := j.writeStatus(ctx, nil, nil); err != nil {
				j.announced = ""
				return time.Time{}, err
			}
			j.announcedAt = j.Clock.Now()
		}
		if resumeAt := j.announcedAt.Add(proxyLag); j.Clock.Now().Before(resumeAt) {
			return resumeAt, nil
		}
	}
	for i := range j.holding.Serving {
		if held := &j.holding.Serving[i]; j.isMisplaced(*held) {
			if err := j.moveAddress(ctx, held); err != nil {
				return time.Time{}, err
			}
		}
	}
	j.announced = ""
	return time.Time{}, nil
}

func (j *job) isMisplaced(held address.Address) bool {
	switch {
	case j.target == nil:
		return held.InstanceID != ""
	case j.decision.Unserved != "":
		// The target is only where the addresses wait. It may refuse any that it does not have.
		return held.InstanceID != "" && held.InstanceID != j.target.instanceID
	}
	return held.InstanceID != j.target.instanceID
}

func (j *job) moveAddress(ctx context.Context, held *address.Address) error {
	fresh, err := j.reread(ctx, held.FloatingIP)
	if err != nil {
		return err
	}
	hasGoal := j.target != nil && j.decision.Unserved == ""
	if fresh.InstanceID != "" {
		if err := j.confirmHolderKnown(ctx, fresh.InstanceID); err != nil {
			return err
		}
		if err := j.detach(ctx, fresh, hasGoal); err != nil {
			j.stuck = true
			return err
		}
	}
	if held.InstanceID = ""; !hasGoal {
		return nil
	}
	attached, err := j.Inventory.AttachFloatingIP(ctx, held.ID, j.target.instanceID)
	if err != nil {
		j.refused[j.target.Name], j.announced = j.Clock.Now(), ""
		err = fmt.Errorf("attaching floating IP %s to node %s: %w", held.IP, j.target.Name, err)
		j.warn(reasonNotAttached, err.Error())
		return err
	}
	held.FloatingIP = attached
	return nil
}

// confirmHolderKnown keeps a holder from losing its address only because a list lacked it.
func (j *job) confirmHolderKnown(ctx context.Context, instanceID string) error {
	if m := j.fleet.byInstance[instanceID]; m == nil || m.state != "" {
		return nil
	}
	_, err := j.Inventory.Instances.Read(ctx, instanceID)
	return cmp.Or(oxide.IgnoreGone(err), errStale)
}

// detach takes an address off its instance. A failed instance refuses, and is stopped if that is worth it and allowed.
func (j *job) detach(ctx context.Context, ip oxide.FloatingIP, worthStopping bool) error {
	_, err := j.Inventory.DetachFloatingIP(ctx, ip.ID)
	if err == nil {
		return nil
	}
	instance, readErr := j.Inventory.Instances.Read(ctx, ip.InstanceID)
	switch {
	case readErr != nil:
		return fmt.Errorf("detaching floating IP %s: %w", ip.IP, err)
	case instance.State == oxide.Failed && worthStopping && j.mayStop(instance):
		return j.stopAndDetach(ctx, ip, instance)
	case instance.State == oxide.Failed:
		err = fmt.Errorf("floating IP %s cannot leave instance %s while that is failed: stop the instance, or see --stop-failed-holders: %w", ip.IP, instance.Name, err)
	case instance.State == oxide.Running && oxide.IsRetryLater(err):
		err = fmt.Errorf("the rack refuses to detach floating IP %s from instance %s, whose sled may not be answering; still trying: %w", ip.IP, instance.Name, err)
	default:
		return fmt.Errorf("detaching floating IP %s from instance %s, which is %s: %w", ip.IP, instance.Name, instance.State, err)
	}
	j.warn(reasonMoveBlocked, err.Error())
	return err
}

// mayStop is careful because a stop also cancels the rack's own restart of the instance.
func (j *job) mayStop(instance oxide.Instance) bool {
	m := j.fleet.byInstance[instance.ID]
	return m != nil && (m.repairable || j.StopFailedHolders) && !j.fleet.isMostlyDown()
}

func (j *job) stopAndDetach(ctx context.Context, ip oxide.FloatingIP, instance oxide.Instance) error {
	if _, err := j.Inventory.StopInstance(ctx, instance.ID); err != nil {
		return fmt.Errorf("stopping failed instance %s to free floating IP %s: %w", instance.Name, ip.IP, err)
	}
	j.warn(reasonStopped, fmt.Sprintf("Stopped failed instance %s to free floating IP %s", instance.Name, ip.IP))
	if _, err := j.Inventory.DetachFloatingIP(ctx, ip.ID); err != nil {
		return fmt.Errorf("detaching floating IP %s: %w", ip.IP, err)
	}
	return nil
}

// arrive closes the books once the rack and the status both name the target.
func (j *job) arrive(ctx context.Context) {
	since := j.movingSince
	j.servedPorts, j.movingSince = j.spec.Ports, time.Time{}
	delete(j.refused, j.target.Name)
	if j.decision.Unserved == "" {
		delete(j.warned, reasonNoNode)
	}
	if since.IsZero() || len(j.claimant.Shown) == 0 || (j.holder == j.target && slices.Contains(j.listed, j.target)) {
		return
	}
	reason, why := repairMove, "it had no holder"
	if j.holder != nil && j.holder != j.target {
		reason, why = failoverMove, fmt.Sprintf("node %s was %s", j.holder.Name, j.decision.Cause)
		if j.graceful {
			reason = plannedMove
		}
	}
	j.patient = j.decision.Cause == placement.Leaving && j.target.Drifted
	j.metrics.moves.WithLabelValues(string(reason)).Inc()
	j.metrics.failover.Observe(j.Clock.Since(since).Seconds())
	j.Recorder.Eventf(j.service, corev1.EventTypeNormal, reasonMoved, "Moved the address to node %s, as %s", j.target.Name, why)
	klog.FromContext(ctx).Info("Moved a floating IP", "service", klog.KObj(j.service), "node", j.target.Name, "why", why)
}
