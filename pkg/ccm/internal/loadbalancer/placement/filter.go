package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// FilterReason is why a node cannot hold a Frontend's addresses, or should not go on holding them.
type FilterReason int

// The reasons.
const (
	Fits FilterReason = iota
	Excluded
	NotSelected
	PortReserved
	PortServed
	PortTaken
	SourcesDiffer
	HasSibling
	NotHealthy
	NoEndpoint
	WrongFamily
	Full
	BeingRemoved
	// The rest are only for a holder that still serves.
	PortsClosed
	HidesHostPort
	SledShared
	MakingRoom
	reasonCount
)

var reasonTexts = [reasonCount]string{
	Excluded:      "excluded from load balancers",
	NotSelected:   "not selected by the node selector",
	PortReserved:  "serving a port itself",
	PortServed:    "with a port taken by a pod's host port",
	PortTaken:     "with a port taken by another Service",
	SourcesDiffer: "with a port open to other source ranges",
	HasSibling:    "holding another of the Service's addresses",
	NotHealthy:    "not healthy",
	NoEndpoint:    "without a ready endpoint",
	WrongFamily:   "without the IP family",
	Full:          "at the limit of external addresses",
	BeingRemoved:  "being removed",
	PortsClosed:   "unable to serve every port",
	HidesHostPort: "running a pod with the same host port",
	SledShared:    "on one sled with another of the Service's addresses",
	MakingRoom:    "needed for another Service",
}

func (r FilterReason) String() string { return reasonTexts[r] }

// IsClash reports whether the Frontend's port would capture traffic that is meant for something else.
func (r FilterReason) IsClash() bool { return r == PortReserved || r == PortServed || r == PortTaken }

// forbidden returns what makes it harmful, or against orders, to be on a node, whoever else is there.
func (r *request) forbidden(h *host, isSelected bool) FilterReason {
	switch {
	// Karpenter sets the label on a node that it drains, which is better than no node.
	case h.Excluded && h.Lifecycle != Deleting:
		return Excluded
	case !isSelected:
		return NotSelected
	case len(r.ports) == 0 && len(r.Ports) > 0:
		return PortReserved
	}
	for _, port := range r.ports {
		if r.hidesHostPort(h, port) && !slices.Contains(r.tolerated, port) {
			return PortServed
		}
	}
	return Fits
}

// forbiddenHolder is forbidden for the holder. A node selector that no node matches takes nothing down.
func (r *request) forbiddenHolder() FilterReason {
	if reason := r.forbidden(r.holder, r.selects(r.holder) || r.announced && r.demand == &r.reduced); reason != Fits {
		return reason
	}
	reason, _ := r.firstConflict(r.ports, r.holder.assigned)
	return reason
}

// unfitHolder returns why the holder does not serve, apart from what is forbidden.
func (r *request) unfitHolder() FilterReason {
	switch h := r.holder; {
	case h.Health == Unhealthy || r.HolderSilent:
		return NotHealthy
	case r.lacksEndpoint(h):
		return NoEndpoint
	case r.families&^h.Families != 0:
		return WrongFamily
	}
	return Fits
}

// unfit returns why a node cannot be given the addresses, whoever else is there and wherever the endpoints are.
func (r *request) unfit(h *host) FilterReason {
	switch {
	case h.Lifecycle == Deleting:
		return BeingRemoved
	case h.Health != Healthy:
		return NotHealthy
	}
	if reason := r.forbidden(h, r.selects(h)); reason != Fits || r.families&^h.Families == 0 {
		return reason
	}
	return WrongFamily
}

// filter returns why one of the candidates cannot be given the addresses, as things stand.
func (r *request) filter(h *host) FilterReason {
	if reason := r.unsuited(h); reason != Fits {
		return reason
	}
	if reason, _ := r.firstConflict(r.ports, h.assigned); reason != Fits || r.shortage(h) <= 0 {
		return reason
	}
	return Full
}

// unsuited is the part of filter that no move of another Frontend can mend.
func (r *request) unsuited(h *host) FilterReason {
	switch {
	case h == r.holder:
		return r.unfitHolder()
	case !r.candidates.haveEndpoints && r.lacksEndpoint(h):
		return NoEndpoint
	}
	return Fits
}

// shortage is how many slots a node lacks.
func (r *request) shortage(h *host) int {
	need := r.slotsOn(h)
	if h == r.host {
		need -= r.slots
	}
	return min(need, need-h.room[r.kind])
}

// shortfall returns why a holder that serves should be left if another node will do.
func (r *request) shortfall() FilterReason {
	switch h := r.holder; {
	case h.Lifecycle != Lasting:
		return BeingRemoved
	case !r.selects(h):
		return NotSelected
	case len(r.ports) < len(r.full.ports):
		return PortsClosed
	case len(r.tolerated) > 0:
		return HidesHostPort
	case r.families != r.Families:
		return WrongFamily
	case slices.ContainsFunc(r.siblings, func(sibling *request) bool { return sibling.index < r.index && sibling.isOnSledOf(h) }):
		return SledShared
	}
	return Fits
}

func (r *request) isOnSledOf(h *host) bool {
	return r.host != nil && h.Sled != "" && r.host.Sled == h.Sled
}

func (r *request) selects(h *host) bool {
	return r.NodeSelector == nil || r.NodeSelector.Matches(h.Labels)
}

func (r *request) lacksEndpoint(h *host) bool { return r.Local && !r.Endpoints.Has(h.Name) }

// hidesHostPort reports whether kube-proxy would capture what is meant for a pod that is not the Frontend's own.
func (r *request) hidesHostPort(h *host, port servicespec.Port) bool {
	return !r.Routed && slices.ContainsFunc(h.HostPorts, func(pod HostPort) bool {
		return pod.Port == port &&
			(pod.Namespace != r.Namespace || len(r.PodSelector) == 0 || !labels.ValidatedSetSelector(r.PodSelector).Matches(pod.Labels))
	})
}

// conflict returns why, with these ports, it cannot share a node with another Frontend.
func (r *request) conflict(ports []servicespec.Port, other *request) FilterReason {
	if r == other {
		return Fits
	}
	if r.Siblings != "" && r.Siblings == other.Siblings {
		return HasSibling
	}
	for _, port := range ports {
		switch {
		case !slices.Contains(other.ports, port):
		case !r.Routed && !other.Routed:
			return PortTaken
		case r.sources[port] != other.sources[port]:
			return SourcesDiffer
		}
	}
	return Fits
}

func (r *request) firstConflict(ports []servicespec.Port, others []*request) (FilterReason, *request) {
	for _, other := range others {
		if reason := r.conflict(ports, other); reason != Fits {
			return reason, other
		}
	}
	return Fits, nil
}

// portConflict returns why one port cannot be open on a node beside the given Frontends.
func (r *request) portConflict(port servicespec.Port, others []*request) FilterReason {
	reason, _ := r.firstConflict([]servicespec.Port{port}, others)
	return reason
}
