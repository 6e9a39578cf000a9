package servicespec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Port is a port of one protocol.
type Port struct {
	Number   int32
	Protocol corev1.Protocol
}

// NewPort applies Kubernetes' default protocol.
func NewPort(number int32, protocol corev1.Protocol) Port {
	return Port{number, cmp.Or(protocol, corev1.ProtocolTCP)}
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

// Compare orders ports by number, then protocol.
func (p Port) Compare(other Port) int {
	return cmp.Or(cmp.Compare(p.Number, other.Number), cmp.Compare(p.Protocol, other.Protocol))
}

// PortRange is the ports from First to Last of one protocol.
type PortRange struct {
	First, Last int32
	Protocol    corev1.Protocol
}

// ParsePortRange reads "443", "2379-2380" or "8472/udp".
func ParsePortRange(text string) (PortRange, error) {
	numbers, protocol, _ := strings.Cut(strings.TrimSpace(text), "/")
	from, to, isRange := strings.Cut(numbers, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	r := PortRange{int32(first), int32(last), cmp.Or(corev1.Protocol(strings.ToUpper(protocol)), corev1.ProtocolTCP)}
	if firstErr != nil || lastErr != nil || first == 0 || first > last || !isCarried(r.Protocol) {
		return PortRange{}, fmt.Errorf("%q is not a port or a range of ports, such as 6443, 2379-2380 or 8472/udp", text)
	}
	return r, nil
}

// Contains reports whether the range has the port.
func (r PortRange) Contains(port Port) bool {
	return r.Protocol == port.Protocol && r.First <= port.Number && port.Number <= r.Last
}

// Overlaps reports whether two ranges have a port in common.
func (r PortRange) Overlaps(other PortRange) bool {
	return r.Protocol == other.Protocol && r.First <= other.Last && other.First <= r.Last
}

// PortRanges is a set of ports.
type PortRanges []PortRange

// Contains reports whether any range has the port.
func (rs PortRanges) Contains(port Port) bool {
	return slices.ContainsFunc(rs, func(r PortRange) bool { return r.Contains(port) })
}

// isCarried reports whether the rack translates and filters a protocol.
func isCarried(protocol corev1.Protocol) bool {
	return protocol == corev1.ProtocolTCP || protocol == corev1.ProtocolUDP
}
