package servicespec

import (
	"fmt"
	"slices"
	"strings"
)

// ServedBy begins the message of the ReadyCondition of a Service that the given nodes serve.
func ServedBy(nodes []string) string {
	if len(nodes) == 1 {
		return "served by node " + nodes[0]
	}
	return "served by nodes " + strings.Join(nodes, ", ")
}

// Holders returns the nodes that the message of a ReadyCondition names as serving.
func Holders(message string) []string {
	served, _, _ := strings.Cut(message, ", but ")
	for _, prefix := range []string{"served by node ", "served by nodes "} {
		if names, found := strings.CutPrefix(served, prefix); found {
			return strings.Split(names, ", ")
		}
	}
	return nil
}

// Shortfall returns what the message of a ReadyCondition says is amiss with a Service that is served all the same.
func Shortfall(message string) string {
	_, problem, _ := strings.Cut(message, ", but ")
	return problem
}

// PortsClosed begins the Shortfall of a Service that is served on its other ports.
func PortsClosed(ports []Port) string { return fmt.Sprintf("ports %v are closed", ports) }

// IsClosed reports whether the message of a ReadyCondition names a port as closed.
func IsClosed(message string, port Port) bool {
	list, _, found := strings.Cut(strings.TrimPrefix(Shortfall(message), "ports ["), "] are closed")
	return found && slices.Contains(strings.Fields(list), port.String())
}
