package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

// Safeguards are the records in a cluster that stop the controllers from deleting, or from launching.
type Safeguards struct {
	// StoredPause is nil if there is none. It may have ended.
	StoredPause *corev1.ConfigMap
	Clone       clone.Alarm
	Kept        keptdisks.Set
	// Halts may have ended.
	Halts []halt.Halt
}

// ReadSafeguards fails rather than miss one.
func ReadSafeguards(ctx context.Context, kube client.Reader) (s Safeguards, err error) {
	if s.StoredPause, err = ReadPause(ctx, kube); err != nil {
		return s, err
	}
	alarm, err := readConfigMap(ctx, kube, client.ObjectKey{Namespace: clone.Namespace, Name: clone.Name})
	if err != nil {
		return s, err
	}
	if alarm != nil {
		s.Clone = clone.Parse(alarm)
	}
	halts, err := readConfigMap(ctx, kube, client.ObjectKey{Namespace: halt.Namespace, Name: halt.ConfigMap})
	if halts != nil {
		s.Halts, err = halt.Parse(halts)
	}
	if err != nil {
		return s, err
	}
	s.Kept, err = keptdisks.Read(ctx, kube)
	return s, err
}

// ReadPause returns the pause's ConfigMap, or nil.
func ReadPause(ctx context.Context, kube client.Reader) (*corev1.ConfigMap, error) {
	return readConfigMap(ctx, kube, client.ObjectKey{Namespace: pause.Namespace, Name: pause.Name})
}

func readConfigMap(ctx context.Context, kube client.Reader, key client.ObjectKey) (*corev1.ConfigMap, error) {
	var configMap corev1.ConfigMap
	if err := kube.Get(ctx, key, &configMap); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s: %w", key, err)
	}
	return &configMap, nil
}

// KeptDisk is a data disk that outlived its node.
type KeptDisk struct {
	keptdisks.Disk
	ID   string `json:"id"`
	Size int64  `json:"size"`
	// DeleteCommand is for the Oxide CLI.
	DeleteCommand string `json:"deleteCommand"`
}

// KeptDisks leaves out those that a person has deleted since.
func (s Safeguards) KeptDisks(inventory project.Inventory) []KeptDisk {
	disks := []KeptDisk{}
	for _, disk := range inventory.Disks {
		if origin, kept := s.Kept[disk.ID]; kept {
			origin.Name = disk.Name
			disks = append(disks, KeptDisk{origin, disk.ID, disk.Size, "oxide disk delete --disk " + disk.ID})
		}
	}
	return disks
}

// HeldNodes are those that the provider keeps for one reason and until one time.
type HeldNodes struct {
	Names []string `json:"names"`
	hold.Hold
}

// Held groups the NodeClaims that have a hold.
func (o Owners) Held() []HeldNodes {
	groups := []HeldNodes{}
	for i := range o.NodeClaims {
		claim := &o.NodeClaims[i]
		h, held := hold.Of(claim)
		if !held || claim.DeletionTimestamp != nil {
			continue
		}
		g := slices.IndexFunc(groups, func(g HeldNodes) bool {
			return g.Reason == h.Reason && g.Message == h.Message && g.Until.Equal(h.Until)
		})
		if g < 0 {
			g, groups = len(groups), append(groups, HeldNodes{Hold: h})
		}
		groups[g].Names = append(groups[g].Names, NodeName(claim))
	}
	return groups
}

// NodeName is that of a claim's Node, or else its own.
func NodeName(claim *karpv1.NodeClaim) string {
	if claim.Status.NodeName != "" {
		return claim.Status.NodeName
	}
	return claim.Name
}

// Unheld names the nodes that have joined and have no hold. A provider that heeds a pause leaves none.
func (o Owners) Unheld() []string {
	var names []string
	for i := range o.NodeClaims {
		claim := &o.NodeClaims[i]
		if _, held := hold.Of(claim); !held && claim.DeletionTimestamp == nil && claim.StatusConditions().IsTrue(karpv1.ConditionTypeRegistered) {
			names = append(names, claim.Status.NodeName)
		}
	}
	return names
}

// Breaker is one that is open.
type Breaker struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// breakerEventLife is a little longer than the controllers take to repeat the Event of a breaker that stays open.
const breakerEventLife = 12 * time.Minute

// OpenBreakers finds healing's by the nodes that it holds. The others show only in Events, which outlast their cause.
func (o Owners) OpenBreakers(events Events, now time.Time) []Breaker {
	const healing = "HealingHalted"
	open := []Breaker{}
	var halted []string
	for _, group := range o.Held() {
		if group.Reason == hold.Halted {
			halted = append(halted, group.Names...)
		}
	}
	if len(halted) > 0 {
		open = append(open, Breaker{healing, "Too many nodes have been down, so these are not replaced: " + output.Some(halted) + "."})
	}
	told := map[string]bool{healing: true, halt.Reason: true} // A halt of launches has a record of its own.
	for i := range events {
		event := &events[i]
		age, source := now.Sub(LastSeen(event)), event.Source.Component+event.ReportingController
		isBreaker := strings.HasSuffix(event.Reason, "Halted") || event.Reason == "ClusterIDMismatch"
		isOurs := strings.Contains(source, "karpenter") || strings.Contains(source, "oxide")
		if isBreaker && isOurs && event.Type == corev1.EventTypeWarning && age < breakerEventLife && !told[event.Reason] {
			told[event.Reason] = true
			open = append(open, Breaker{event.Reason, fmt.Sprintf("%s (said %s ago)", event.Message, duration.HumanDuration(age))})
		}
	}
	return open
}
