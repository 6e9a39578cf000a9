package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	useRouted       = "give the Service a routed address (k8s.oxide/address-type: Routed)"
	reservedFix     = "Use another port, or " + useRouted + ". If nodes do not use the port, take it out of --reserved-ports"
	hostPortFix     = "Use another port, keep that pod off some node, or " + useRouted
	antiAffinityFix = "Give its pods a required pod anti-affinity on kubernetes.io/hostname to "
)

// explain says why no node can serve a Frontend, in the manner of the scheduler, and what would change that.
func (s *scheduler) explain(r *request) string {
	if len(r.ports) == 0 && len(r.Ports) > 0 {
		return fmt.Sprintf("port %s is reserved for the nodes' own use. %s", r.Ports[0], reservedFix)
	}
	if len(s.hosts) == 0 {
		return "the cluster has no Oxide node"
	}
	if !r.isReduced() {
		r.candidates = r.full.candidates
	}
	hosts := s.candidatesOf(r)
	counts := r.candidates.unfit
	var rival *request
	for _, h := range hosts {
		reason := r.filter(h)
		if counts[reason]++; rival == nil && (reason == PortTaken || reason == SourcesDiffer) {
			_, rival = r.firstConflict(r.ports, h.assigned)
		}
	}
	var parts []string
	for reason := Fits + 1; reason < reasonCount; reason++ {
		if counts[reason] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[reason], reason))
		}
	}
	text := fmt.Sprintf("0/%d nodes can serve ports %v: %s", len(s.hosts), r.ports, strings.Join(parts, ", "))
	if fix := fixFor(r, rival, counts); fix != "" {
		text += ". " + fix
	}
	return text
}

// fixFor says what gives a Frontend a node. Rival is one that is in its way, or nil.
// A new node does nothing for a Local Frontend unless one of its pods is made to go there.
func fixFor(r, rival *request, counts [reasonCount]int) string {
	more := "Add a node"
	if r.Local && rival != nil {
		more = antiAffinityFix + "those of Service " + rival.Name
	}
	switch {
	case counts[PortTaken] > 0:
		return more + ", or " + useRouted
	case counts[SourcesDiffer] > 0:
		return more + ", or give it the same loadBalancerSourceRanges as Service " + rival.Name
	case counts[HasSibling] > 0 && r.Local:
		return antiAffinityFix + "each other and run one for each address, or lower k8s.oxide/address-count"
	case counts[HasSibling] > 0:
		return more + ", or lower k8s.oxide/address-count"
	case counts[Full] > 0 && r.Local:
		return "Run one of its pods on another node"
	case counts[Full] > 0:
		return more
	case counts[PortServed] > 0:
		return hostPortFix
	}
	return ""
}

// describe says what a Frontend's node does not do for it.
func describe(r *request) {
	// The status lists the holder until the move is over, and a port is open on all that it lists or on none.
	open := r.ports
	if r.announced {
		open = r.reduced.ports
	}
	if r.Closed = portsWhere(r.Ports, func(port servicespec.Port) bool { return !slices.Contains(open, port) }); r.Closed != nil {
		r.ClosedReason = closedReason(r)
	}
	if r.Unserved != "" {
		return
	}
	switch r.ClosedFamilies = r.Families &^ r.families; {
	case r.HolderServes && (r.PortBusy || !r.isMoving()):
		r.ClosedFamilies = r.Families &^ r.reduced.families
	case r.PortBusy && r.holder != nil:
		r.ClosedFamilies = r.OptionalFamilies &^ r.holder.Families
	}
	if !r.isMoving() {
		r.Warning = warning(r)
	}
}

func closedReason(r *request) string {
	port := r.Closed[0]
	if !slices.Contains(r.full.ports, port) {
		return fmt.Sprintf("port %s is reserved for the nodes' own use. %s", port, reservedFix)
	}
	h := cmp.Or(r.holder, r.host)
	if r.hidesHostPort(h, port) {
		return fmt.Sprintf("a pod on node %s has port %s as a host port. %s", h.Name, port, hostPortFix)
	}
	reason, rival := r.firstConflict([]servicespec.Port{port}, slices.Concat(h.occupants, h.assigned))
	if rival == nil {
		return fmt.Sprintf("port %s stays closed until the address is on a node that has it free", port)
	}
	var counts [reasonCount]int
	counts[reason]++
	return fmt.Sprintf("Service %s has port %s on node %s. %s", rival.Name, port, h.Name, fixFor(r, rival, counts))
}

// warning is for a Frontend that stays on a holder that falls short.
func warning(r *request) string {
	const stays = "no other node can serve the address, so it stays "
	switch {
	case r.Cause == BeingRemoved && r.holder.Lifecycle == Deleting && r.Local:
		return stays + "while this one is being removed. It needs a ready pod on a node where its ports are free"
	case r.Cause == BeingRemoved && r.holder.Lifecycle == Deleting:
		return stays + "while this one is being removed. It needs a node where its ports are free"
	case r.Cause == NotSelected:
		return stays + "though k8s.oxide/node-selector does not select this one. Correct the selector, or label a node"
	case r.Cause == HidesHostPort:
		return fmt.Sprintf("%sthough a pod here has host ports %v. What is sent to those on the node's private IP reaches the Service. %s", stays, r.tolerated, hostPortFix)
	case r.ClosedFamilies == IPv4:
		return "the IPv4 address is not in use, as no node that can serve the other has that family and room for it"
	case r.ClosedFamilies == IPv6:
		return "the IPv6 address is not in use, as no node that can serve the other has that family and room for it"
	}
	return ""
}
