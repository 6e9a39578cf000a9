package garbagecollection

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// Loans detaches the borrowed addresses of Services that have gone.
//
// A borrowed address has no mark, and one that a person attached to a node must stay. So the holder's Node has an
// annotation for each that we attached, which outlives this process and goes with the node.
type Loans struct {
	*Collector
	Nodes corelisters.NodeLister

	// wanted holds the borrowed addresses by ID. It is nil until the first plan.
	wanted atomic.Pointer[map[string]Loan]
	timer  orphan.Timer[string]
}

// Loan is a borrowed address's Service, and the node that has the address.
type Loan struct{ Service, Node string }

// Want sets the addresses that Services are borrowing, and reports whether that is a change.
func (l *Loans) Want(loans map[string]Loan) bool {
	before := l.wanted.Swap(&loans)
	return before == nil || !maps.Equal(*before, loans)
}

// Sync looks once, and returns the time until it should again.
func (l *Loans) Sync(ctx context.Context) time.Duration {
	wanted := l.wanted.Load()
	if wanted == nil {
		return longestInterval
	}
	// A lister fails only on a selector.
	nodes, _ := l.Nodes.List(labels.Everything())
	var errs []error
	var left []string
	for _, node := range nodes {
		for key := range node.Annotations {
			if id, found := strings.CutPrefix(key, ownership.BorrowedPrefix); found && (*wanted)[id].Node != node.Name {
				_, inUse := (*wanted)[id]
				left, errs = append(left, id), append(errs, l.end(ctx, node, id, inUse))
			}
		}
	}
	if l.timer.Observe(l.Clock.Now(), left); l.IsHalted() || l.Clones.Possible() {
		l.timer.Reset()
	}
	for id, loan := range *wanted {
		if node, err := l.Nodes.Get(loan.Node); err == nil && node.Annotations[ownership.BorrowedPrefix+id] != loan.Service {
			errs = append(errs, l.annotate(ctx, node, id, &loan.Service))
		}
	}
	err := errors.Join(errs...)
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Keeping track of borrowed addresses")
	}
	if err != nil || len(left) > 0 {
		return shortestInterval
	}
	return longestInterval
}

// end removes a Node's annotation once the address has left it. If no Service uses the address, it is detached after the grace period.
func (l *Loans) end(ctx context.Context, node *corev1.Node, id string, inUse bool) error {
	if err := l.Addresses.Refresh(ctx, longestInterval); err != nil {
		return err
	}
	addresses := l.Addresses.Cached()
	instanceID, _ := ownership.InstanceID(node.Spec.ProviderID)
	i := slices.IndexFunc(addresses, func(address ipam.Address) bool { return address.ID == id && address.InstanceID == instanceID })
	if i < 0 || inUse {
		return l.annotate(ctx, node, id, nil)
	}
	if l.timer.Age(l.Clock.Now(), id) < l.GracePeriod || l.ReportOnly || l.IsHalted() || l.Clones.Possible() || l.IsShown(addresses[i].IP) {
		return nil
	}
	address, err := l.Addresses.Confirm(ctx, addresses[i])
	if err == nil && address.InstanceID != "" {
		err = l.Addresses.Detach(ctx, address)
	}
	if err != nil {
		return fmt.Errorf("giving back %s: %w", address.ByName(), err)
	}
	klog.FromContext(ctx).Info("Detached a borrowed address whose Service is gone", "name", address.Name, "service", node.Annotations[ownership.BorrowedPrefix+id])
	return l.annotate(ctx, node, id, nil)
}

// annotate removes the annotation if service is nil.
func (l *Loans) annotate(ctx context.Context, node *corev1.Node, id string, service *string) error {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = map[string]*string{ownership.BorrowedPrefix + id: service}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = l.Kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return err
}
