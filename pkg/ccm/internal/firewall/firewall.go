// Package firewall reads and writes the firewall rules of the project's VPCs.
//
// The API (vpc_firewall_rules_update) can only replace a VPC's whole rule set, and takes no version to compare, so
// two writes that overlap lose each other's rules. So writes take turns, each starts from a fresh read and keeps
// every rule that is not its owner's, and none is sent unless our own rules must change.
package firewall

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// rulesMaxAge is how long a rule of ours that someone removed can go unnoticed.
	rulesMaxAge = time.Minute
	// readBackoff is how long callers get the error of a failed read, instead of each trying in turn.
	readBackoff = 2 * time.Second
)

// Firewall is a process's one way to the rules of the project's VPCs, which it addresses by ID, as they can be renamed.
type Firewall struct {
	client          *oxide.Client
	clock           clock.PassiveClock
	written, failed prometheus.Counter

	// turn guards the fields of this block, and is held across requests.
	turn     *semaphore.Weighted
	seen     map[string]ruleSet
	names    map[string]string
	failure  error
	failedAt time.Time

	mu sync.Mutex
	// waiting holds the openings of callers that wait for their turn. One write serves them all.
	waiting map[types.UID]firewallrules.Opening
	// owners are those of the rules in seen.
	owners map[string]sets.Set[types.UID]
}

type ruleSet struct {
	rules  []oxide.FirewallRule
	readAt time.Time
}

// New returns a Firewall that has read nothing yet.
func New(client *oxide.Client, clk clock.PassiveClock, registerer prometheus.Registerer) *Firewall {
	writes := promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "oxide_firewall_writes_total",
		Help: "Replacements of a VPC's firewall rules, by result.",
	}, []string{"result"})
	return &Firewall{
		client: client, clock: clk, written: writes.WithLabelValues("success"), failed: writes.WithLabelValues("error"),
		turn: semaphore.NewWeighted(1), seen: map[string]ruleSet{}, names: map[string]string{}, waiting: map[types.UID]firewallrules.Opening{},
		owners: map[string]sets.Set[types.UID]{},
	}
}

// Apply makes each owner's rules match its opening, in its holders' VPCs and in any other known to have rules of the owner.
// An opening with nothing but an owner removes them.
func (f *Firewall) Apply(ctx context.Context, openings ...firewallrules.Opening) error {
	f.mu.Lock()
	for _, opening := range openings {
		f.waiting[opening.Owner.UID] = opening
	}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, opening := range openings {
			delete(f.waiting, opening.Owner.UID)
		}
	}()
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.turn.Release(1)
	for _, opening := range openings {
		for _, vpc := range f.vpcsOf(opening) {
			if err := f.apply(ctx, vpc, opening); err != nil {
				return fmt.Errorf("updating the firewall of VPC %s: %w", cmp.Or(f.names[vpc], vpc), err)
			}
		}
	}
	return nil
}

// HasSeen reports whether an owner had rules when they were last read or written. It never waits for a request.
func (f *Firewall) HasSeen(owner types.UID) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, owners := range f.owners {
		if owners.Has(owner) {
			return true
		}
	}
	return false
}

// see notes a VPC's rules. The caller has the turn.
func (f *Firewall) see(vpc string, set ruleSet) {
	owners := sets.New[types.UID]()
	for _, rule := range set.rules {
		if mark, marked := ownership.ParseMark(rule.Description); marked {
			owners.Insert(mark.UID)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen[vpc], f.owners[vpc] = set, owners
}

func (f *Firewall) vpcsOf(opening firewallrules.Opening) []string {
	vpcs := sets.New[string]()
	for _, host := range opening.Holders {
		vpcs.Insert(host.VPCID)
		f.names[host.VPCID] = cmp.Or(f.names[host.VPCID], host.VPC)
	}
	for vpc, set := range f.seen {
		if slices.ContainsFunc(set.rules, func(rule oxide.FirewallRule) bool { return opening.Owner.Owns(rule.Description) }) {
			vpcs.Insert(vpc)
		}
	}
	return sets.List(vpcs)
}

// merge is that of merge.go, for a VPC that is given by ID. Holders may know it by another name than we do.
func (f *Firewall) merge(current []oxide.FirewallRule, vpc string, openings ...firewallrules.Opening) ([]oxide.FirewallRule, bool) {
	openings = slices.Clone(openings)
	for i, opening := range openings {
		openings[i].Holders = nil
		for _, host := range opening.Holders {
			if host.VPC = f.names[vpc]; host.VPCID == vpc {
				openings[i].Holders = append(openings[i].Holders, host)
			}
		}
	}
	return merge(current, f.names[vpc], openings...)
}

func (f *Firewall) apply(ctx context.Context, vpc string, opening firewallrules.Opening) error {
	if _, differs := f.merge(f.seen[vpc].rules, vpc, opening); !differs && f.isFresh(vpc) {
		return nil
	}
	current, err := f.read(ctx, vpc)
	if err != nil {
		return err
	}
	f.mu.Lock()
	waiting := slices.Collect(maps.Values(f.waiting))
	f.mu.Unlock()
	merged, changed := f.merge(current, vpc, waiting...)
	if len(merged) > oxide.MaxFirewallRules {
		merged, changed = f.merge(current, vpc, opening)
	}
	if len(merged) > oxide.MaxFirewallRules {
		return fmt.Errorf("it would have %d rules, and the rack allows %d", len(merged), oxide.MaxFirewallRules)
	}
	if !changed {
		return nil
	}
	stored, err := f.client.VPCFirewallRulesUpdate(ctx, vpc, followRename(merged, opening.Owner.Cluster, f.names[vpc]))
	if err != nil {
		f.failed.Inc()
		// The write may have been stored all the same, so its owners have to look here again.
		f.see(vpc, ruleSet{rules: slices.Concat(current, merged)})
		// The rack refuses a rule that has the VPC's former name.
		if oxide.ClassOf(err) == oxide.Refused {
			renamed, _ := f.client.VPCView(ctx, vpc)
			f.names[vpc] = cmp.Or(renamed.Name, f.names[vpc])
		}
		return err
	}
	f.written.Inc()
	f.see(vpc, ruleSet{stored, f.clock.Now()})
	return nil
}

func (f *Firewall) isFresh(vpc string) bool { return f.clock.Since(f.seen[vpc].readAt) < rulesMaxAge }

func (f *Firewall) read(ctx context.Context, vpc string) ([]oxide.FirewallRule, error) {
	if f.clock.Since(f.failedAt) < readBackoff {
		return nil, f.failure
	}
	rules, err := f.client.VPCFirewallRulesView(ctx, vpc)
	if err != nil {
		f.failure, f.failedAt = err, f.clock.Now()
		return nil, err
	}
	f.see(vpc, ruleSet{rules, f.clock.Now()})
	return rules, nil
}

// Rules returns the rules of the VPC with an ID, as they were lately. Callers must not change them.
func (f *Firewall) Rules(ctx context.Context, vpc string) ([]oxide.FirewallRule, error) {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer f.turn.Release(1)
	return f.recent(ctx, vpc)
}

func (f *Firewall) recent(ctx context.Context, vpc string) ([]oxide.FirewallRule, error) {
	if f.isFresh(vpc) {
		return f.seen[vpc].rules, nil
	}
	return f.read(ctx, vpc)
}

// Owners returns the cluster's Services, by UID, that have rules in any of the project's VPCs.
func (f *Firewall) Owners(ctx context.Context, cluster string) (map[types.UID]ownership.Mark, error) {
	vpcs, err := f.client.VPCList(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer f.turn.Release(1)
	maps.DeleteFunc(f.seen, func(id string, _ ruleSet) bool {
		return !slices.ContainsFunc(vpcs, func(vpc oxide.VPC) bool { return vpc.ID == id })
	})
	owners := map[types.UID]ownership.Mark{}
	for _, vpc := range vpcs {
		f.names[vpc.ID] = vpc.Name
		rules, err := f.recent(ctx, vpc.ID)
		if err != nil {
			return nil, err
		}
		for _, rule := range rules {
			if mark, ours := ownership.Ours(rule.Description, cluster, ownership.Service); ours {
				owners[mark.UID] = mark
			}
		}
	}
	return owners, nil
}
