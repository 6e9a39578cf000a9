package servicespec

import "strings"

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
