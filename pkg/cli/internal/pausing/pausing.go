// Package pausing begins and ends a pause.
//
// People pause just before work that would cost them nodes, so a pause that is stored but not heeded is worse than an
// error. Begin therefore waits for the provider to put its hold on the nodes, and warns of whatever would undo it.
package pausing

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

const (
	// HeedWithin is ample time for the provider to hold every node.
	HeedWithin   = 30 * time.Second
	pollInterval = time.Second
)

// State is a pause as the plugin reports it.
type State struct {
	Active bool `json:"active"`
	// Until is unset for a pause that has a Problem, which has no end.
	Until   time.Time `json:"until,omitzero"`
	Reason  string    `json:"reason,omitempty"`
	Problem string    `json:"problem,omitempty"`

	now time.Time
}

// StateOf reads the ConfigMap, which is nil if there is none.
func StateOf(stored *corev1.ConfigMap, now time.Time) State {
	p := pause.Parse(stored)
	return State{p.Active(now), p.Until.UTC(), p.Reason, p.Problem, now}
}

// String describes an active pause, to follow "deletions are".
func (s State) String() string {
	switch {
	case s.Problem != "":
		return pause.Pause{Problem: s.Problem}.String()
	case s.Reason != "":
		return "paused until " + output.When(s.Until, s.now) + ": " + s.Reason
	}
	return "paused until " + output.When(s.Until, s.now)
}

// Result is what a command did.
type Result struct {
	State
	// Previous is the pause that was replaced or ended, if one was active.
	Previous *State `json:"previous,omitempty"`
	// HeldNodes counts the nodes that the provider has put a hold on.
	HeldNodes int `json:"heldNodes"`
	// Warnings go to standard error too.
	Warnings []string `json:"warnings"`
}

func (r *Result) warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// Print says what the pause means.
func (r Result) Print(page *output.Page) {
	switch {
	case !r.Active && r.Previous == nil:
		page.Linef("No pause was in effect.")
		return
	case !r.Active:
		page.Linef("Resumed. Nodes are healed, consolidated and replaced again.")
		return
	}
	page.Linef("Deletions are %s", r.State)
	if r.Previous != nil {
		page.Linef("Before, they were %s", r.Previous)
	}
	page.Linef("")
	page.Table([][]string{
		{"Waits:", "every automatic deletion of a node that has joined, or of its disks: healing, repair,"},
		{"", "consolidation, drift, expiry and collection"},
		{"Goes on:", "launches, restarts of failed instances, failover of addresses, the removal of NodeClaims"},
		{"", "that never joined, deletions that have begun, and whatever you delete yourself"},
	})
	page.Linef("\nThe provider holds %s. To end the pause early: kubectl oxide resume", output.Count(r.HeldNodes, "node"))
}

func newResult(stored *corev1.ConfigMap, now time.Time) Result {
	result := Result{Warnings: []string{}}
	if previous := StateOf(stored, now); previous.Active {
		result.Previous = &previous
	}
	return result
}

// Begin stores a pause in place of any other.
func Begin(ctx context.Context, kube client.Client, clk clock.Clock, wanted pause.Pause) (Result, error) {
	stored, err := cluster.ReadPause(ctx, kube)
	if err != nil {
		return Result{}, err
	}
	result := newResult(stored, clk.Now())
	if stored == nil {
		stored = wanted.ConfigMap()
		err = kube.Create(ctx, stored)
	} else {
		if tool := cluster.GitOpsTool(stored); tool != "" {
			result.warnf("%s applies the pause's ConfigMap from git, and will undo this. Commit what the same command prints with --dry-run", tool)
		}
		stored.Data = wanted.ConfigMap().Data
		err = kube.Update(ctx, stored)
	}
	if err != nil {
		return Result{}, fmt.Errorf("storing the pause: %w", err)
	}
	result.State = StateOf(stored, clk.Now())
	if err := result.confirm(ctx, kube, clk); err != nil {
		result.warnf("the pause is stored, but whether the provider heeds it is not known: %v", err)
	}
	return result, ctx.Err()
}

// confirm waits for the provider's holds, unless it plainly cannot give any.
func (r *Result) confirm(ctx context.Context, kube client.Reader, clk clock.Clock) error {
	installed, err := cluster.ReadInstallation(ctx, kube)
	if err != nil {
		return err
	}
	owners, err := cluster.ReadOwners(ctx, kube)
	if err != nil {
		return err
	}
	if installed.Provider == nil && len(owners.NodePools)+len(owners.NodeClaims) == 0 {
		r.warnf("this cluster has no provider and no NodePool of ours, so nothing heeds the pause. Check --context")
		return nil
	}
	if len(owners.Held()) == 0 && IsTooOld(ctx, kube, installed.Provider) {
		r.warnf("%s is too old to heed a pause, and goes on deleting nodes. Upgrade its chart", cluster.Name(installed.Provider.Deployment))
		return nil
	}
	for began := clk.Now(); len(owners.Unheld()) > 0 && clk.Since(began) < HeedWithin; {
		select {
		case <-ctx.Done():
		case <-clk.After(pollInterval):
		}
		if owners, err = cluster.ReadOwners(ctx, kube); err != nil {
			return err
		}
	}
	r.count(owners)
	return nil
}

func (r *Result) count(owners cluster.Owners) {
	for _, group := range owners.Held() {
		r.HeldNodes += len(group.Names)
	}
	if unheld := owners.Unheld(); len(unheld) > 0 {
		r.warnf("after %s the provider has not held %s. It may be down, or too old to heed a pause: run kubectl oxide check", HeedWithin, output.Some(unheld))
	}
	var leaving []string
	for i := range owners.NodeClaims {
		if claim := &owners.NodeClaims[i]; claim.DeletionTimestamp != nil {
			leaving = append(leaving, cluster.NodeName(claim))
		}
	}
	if len(leaving) > 0 {
		r.warnf("the pause does not stop the deletion of %s, which has already begun", output.Some(leaving))
	}
}

// IsTooOld goes by the Role with which the chart lets the provider read the pause. A user who may not look is told no.
func IsTooOld(ctx context.Context, kube client.Reader, provider *cluster.Controller) bool {
	return provider != nil &&
		apierrors.IsNotFound(kube.Get(ctx, client.ObjectKey{Namespace: pause.Namespace, Name: provider.Deployment.Name + ":pause"}, &rbacv1.Role{}))
}

// End removes the pause, if there is one.
func End(ctx context.Context, kube client.Client, now time.Time) (Result, error) {
	stored, err := cluster.ReadPause(ctx, kube)
	result := newResult(stored, now)
	if err != nil || stored == nil {
		return result, err
	}
	if tool := cluster.GitOpsTool(stored); tool != "" && result.Previous != nil {
		result.warnf("%s applies the pause's ConfigMap from git, and will bring it back. Remove it there, or set its %s to a time that has passed", tool, pause.KeyUntil)
	}
	if err := kube.Delete(ctx, stored); client.IgnoreNotFound(err) != nil {
		return result, fmt.Errorf("removing the pause: %w", err)
	}
	return result, nil
}
