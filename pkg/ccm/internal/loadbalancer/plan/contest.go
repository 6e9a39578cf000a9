package plan

import (
	"fmt"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
)

// takenBackMemory is how long after we took an address back its loss counts as a second one.
const takenBackMemory = 10 * time.Minute

// Contest keeps two clusters with one ID from taking an address from each other in turn.
//
// Each finds the address on a stranger: a running instance that it did not choose, and that is none of its Nodes or
// whose kubelet it does not hear. A move by hand looks the same, and should be undone at once. So an address that
// was seen to leave a holder is taken back, once. It is left on the stranger if it goes again, if it was there from the
// start, or if no node of ours could serve it, until package clone has had the time for a verdict.
type Contest struct {
	// holder is the instance that we last put the addresses on or found them in place on.
	holder      string
	takenBackAt time.Time
	// Since is when the addresses were found on a stranger, or zero if they are not on one.
	Since time.Time
}

// Settled notes that an instance has the addresses by our choice.
func (c Contest) Settled(instanceID string, now time.Time) Contest {
	if !c.Since.IsZero() {
		c.takenBackAt = now
	}
	c.holder, c.Since = instanceID, time.Time{}
	return c
}

// Withhold sets Withheld on each placed Frontend whose move could take an address that another cluster is serving.
// Cloned means that one is known to be live, and verdict is how long finding that out takes.
func Withhold(frontends []*Frontend, cloned bool, verdict time.Duration, now time.Time) {
	for _, f := range frontends {
		contest, since := &f.State.Contest, time.Time{}
		for _, address := range f.Assignment.Serving {
			if !f.IsMisplaced(address) || !f.Nodes.Up.Has(address.InstanceID) {
				continue
			}
			isStranger := isOnStranger(f, address, now)
			if isStranger {
				if since = contest.Since; since.IsZero() {
					since = now
				}
			}
			switch {
			case cloned:
				f.Withheld = CloneError(address).Error()
			case isStranger && now.Sub(since) < verdict && (contest.holder == "" || !f.CanServe() || now.Sub(contest.takenBackAt) < takenBackMemory):
				f.Withheld = fmt.Sprintf("someone else attached %s to running instance %s; it stays there for up to %v, while we look for another cluster with this one's ID",
					address, address.InstanceID, verdict)
			}
		}
		contest.Since = since
	}
}

// CloneError says why an address is not taken from a running instance.
func CloneError(address ipam.Address) error {
	return fmt.Errorf("%s is not taken from running instance %s while another live cluster has this cluster's ID", address, address.InstanceID)
}

func isOnStranger(f *Frontend, address ipam.Address, now time.Time) bool {
	if address.InstanceID == f.State.Contest.holder {
		return false
	}
	node := f.Nodes.ByInstance[address.InstanceID]
	return node == nil || (!wasChosen(f, node.Name) && node.Heartbeat.IsLate(now))
}
