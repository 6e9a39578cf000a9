package health

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

// breaker is one way to count that too many nodes are dying. That is a fault or an update of the rack, which
// replacing would not mend.
type breaker string

const (
	inNodePool breaker = "nodepool"
	inCluster  breaker = "cluster"
	inHour     breaker = "hour"
)

const (
	deathWindow = time.Hour
	// unreadyCounts lets a kubelet restart without counting as a death.
	unreadyCounts = time.Minute
)

// halt is an open breaker. The zero value is none.
type halt struct {
	breaker breaker
	count   string
}

// dead is what the breakers count. A Node that reports a fault and is Ready, or that Karpenter reboots, is not dead.
func (m machine) dead(now time.Time) bool {
	if !m.down() {
		return false
	}
	return m.off() || now.Sub(m.outage.Began) >= unreadyCounts && !conditions.IsTrue(m.claim, karpv1.ConditionTypeRebooting)
}

type tally struct{ nodes, dead int }

func (t tally) tooMany() bool { return t.dead > 1 && t.dead*5 > t.nodes }

// breakers count joined nodes. Launches pass none: they hold no pods, and Karpenter would drop them anyway.
type breakers struct {
	pools   map[string]tally
	cluster tally
	// recent is how many nodes died within deathWindow, unless there is a recentErr.
	recent    int
	recentErr error
}

func newBreakers(machines []machine, recent int, recentErr error, now time.Time) breakers {
	b := breakers{pools: map[string]tally{}, recent: recent, recentErr: recentErr}
	for _, m := range machines {
		if !m.joined {
			continue
		}
		pool := b.pools[m.nodePool()]
		pool.nodes++
		b.cluster.nodes++
		if m.dead(now) {
			pool.dead++
			b.cluster.dead++
		}
		b.pools[m.nodePool()] = pool
	}
	return b
}

// of returns the open breaker that covers a machine that is down.
func (b breakers) of(m machine) halt {
	switch pool := b.pools[m.nodePool()]; {
	case !m.down():
	case pool.tooMany():
		return halt{inNodePool, fmt.Sprintf("%d of the %d nodes of NodePool %q are down", pool.dead, pool.nodes, m.nodePool())}
	case b.cluster.tooMany():
		return halt{inCluster, fmt.Sprintf("%d of the %d nodes of all NodePools are down", b.cluster.dead, b.cluster.nodes)}
	case b.recentErr != nil:
		return halt{inHour, fmt.Sprintf("The deaths of the past hour cannot be counted (%v)", b.recentErr)}
	// An update of 16 sleds takes down about a sixth of the nodes each hour.
	case b.recent > 2 && b.recent*10 > b.cluster.nodes:
		return halt{inHour, fmt.Sprintf("%d nodes went down in the past hour, in a cluster of %d", b.recent, b.cluster.nodes)}
	}
	return halt{}
}

// deathLogKey names a ConfigMap, because the claims of nodes that were replaced are gone.
var deathLogKey = client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "oxide-node-deaths"}

// deathLog holds, by NodeClaim name, when each node last died. It is read only while a node is down.
type deathLog struct {
	live client.Reader
	kube client.Writer
}

// count records the machines that are dead, and returns how many died within deathWindow.
func (l deathLog) count(ctx context.Context, machines []machine, now time.Time) (int, error) {
	deaths, anyDown := map[string]string{}, false
	for _, m := range machines {
		anyDown = anyDown || m.down()
		if m.dead(now) && !m.deleting() {
			deaths[m.claim.Name] = m.outage.Began.UTC().Format(time.RFC3339)
		}
	}
	if !anyDown {
		return 0, nil
	}
	log := &corev1.ConfigMap{}
	if err := l.live.Get(ctx, deathLogKey, log); client.IgnoreNotFound(err) != nil {
		return 0, fmt.Errorf("reading the ConfigMap %s: %w", deathLogKey, err)
	}
	recent := map[string]string{}
	maps.Copy(recent, log.Data)
	maps.Copy(recent, deaths)
	maps.DeleteFunc(recent, func(_, stamp string) bool {
		at, err := time.Parse(time.RFC3339, stamp)
		return err != nil || now.Sub(at) >= deathWindow
	})
	if maps.Equal(recent, log.Data) {
		return len(recent), nil
	}
	log.Data = recent
	if err := l.write(ctx, log); err != nil {
		return 0, fmt.Errorf("writing the ConfigMap %s: %w", deathLogKey, err)
	}
	return len(recent), nil
}

func (l deathLog) write(ctx context.Context, log *corev1.ConfigMap) error {
	if log.Name != "" {
		return l.kube.Update(ctx, log)
	}
	log.Namespace, log.Name = deathLogKey.Namespace, deathLogKey.Name
	return l.kube.Create(ctx, log)
}
