package health

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

// snapshotAge sets what this costs at idle: one list in that time. No instance is acted on sooner after it went down,
// and each verdict is confirmed by a fresh read.
const snapshotAge = 20 * time.Second

// surveyor gathers what is known of each machine. It reads only lists from the rack, so that many instances that
// vanish together cannot flood it.
type surveyor struct {
	*Config
	inspector nodedata.Inspector
	// began is the time of the first survey. What stopped the provider may have stopped instances too, and be passing.
	began time.Time
}

func (s *surveyor) survey(ctx context.Context) ([]machine, error) {
	var claims karpv1.NodeClaimList
	if err := s.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	var nodes corev1.NodeList
	if err := s.Kube.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	byName := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		byName[nodes.Items[i].Name] = &nodes.Items[i]
	}
	view, err := s.inspector.Look(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.Inventory.Instances.List(ctx, snapshotAge); err != nil {
		return nil, fmt.Errorf("listing instances: %w", err)
	}
	if s.began.IsZero() {
		s.began = s.Clock.Now()
	}
	var machines []machine
	for i := range claims.Items {
		claim := &claims.Items[i]
		id, err := ownership.InstanceID(claim.Status.ProviderID)
		if err != nil || isTerminating(claim) || instance.AwaitsStart(claim) {
			continue
		}
		found, listed := s.Inventory.Instances.Peek(id)
		if !listed {
			found.ID, found.State = id, oxide.Destroyed
		} else if _, ours := ownership.Ours(found.Description, s.ClusterID, ownership.NodeClaim); !ours {
			continue
		}
		m := newMachine(claim, byName[claim.Status.NodeName], found)
		// A node can join before the snapshot has seen its start end. Conditions are timed to the second.
		if found.State == oxide.Starting && found.StateChanged.Before(m.joinedAt.Add(time.Second)) {
			m.instance.State = oxide.Running
		}
		if err := s.examine(ctx, view, &m); err != nil {
			return nil, err
		}
		machines = append(machines, m)
	}
	return machines, nil
}

func newMachine(claim *karpv1.NodeClaim, node *corev1.Node, found oxide.Instance) machine {
	m := machine{claim: claim, node: node, instance: found, outage: outageOf(claim)}
	m.joinedAt, m.joined = conditions.TrueSince(claim, karpv1.ConditionTypeRegistered)
	return m
}

func (s *surveyor) examine(ctx context.Context, view *nodedata.View, m *machine) (err error) {
	now := s.Clock.Now()
	if !m.joined {
		m.outage.Waiting = latest(m.instance.StateChanged, s.began)
		return nil
	}
	m.volumes = view.Volumes(m.claim)
	if m.scratch, err = view.Scratch(ctx, m.claim); err != nil {
		return err
	}
	if !m.gone() && (m.down() || m.outage != outage{} || m.restartedWithin(s.HoldReturned, now)) {
		data, err := view.Data(ctx, m.claim)
		if err != nil {
			return err
		}
		m.data = data.Any()
	}
	m.outage = m.advance(s.HoldReturned, s.began, now)
	if !m.off() && !m.nodeless() {
		return nil
	}
	// Without the list, the start only waits longer.
	holds, err := s.Inventory.HoldsAddress(ctx, snapshotAge, m.instance.ID)
	m.holdsAddress = err != nil || holds
	m.keptBy, err = s.keptBy(ctx, *m)
	return err
}

// keptBy names what asks us to leave the node alone, if anything does.
func (s *surveyor) keptBy(ctx context.Context, m machine) (string, error) {
	for _, v := range []veto{repairVeto, disruptionVeto} {
		if v.byPerson(m) {
			return "its " + v.annotation + " annotation", nil
		}
	}
	pods, err := nodeutils.GetPods(ctx, s.Kube, m.claim.Status.NodeName)
	for _, pod := range pods {
		if !podutils.IsDisruptable(pod, s.Clock, nil) {
			return fmt.Sprintf("the %s annotation of pod %s/%s", karpv1.DoNotDisruptAnnotationKey, pod.Namespace, pod.Name), nil
		}
	}
	return "", err
}

// isTerminating reports whether the instance is down, or soon will be, because Karpenter is removing it.
func isTerminating(claim *karpv1.NodeClaim) bool {
	if claim.DeletionTimestamp.IsZero() {
		return false
	}
	return !conditions.IsTrue(claim, karpv1.ConditionTypeRegistered) ||
		conditions.IsTrue(claim, karpv1.ConditionTypeInstanceTerminating) ||
		conditions.IsTrue(claim, karpv1.ConditionTypeVolumesDetached)
}
