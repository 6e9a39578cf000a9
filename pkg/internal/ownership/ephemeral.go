package ownership

import "strings"

// NoEphemeralIPs ends the description of an instance that is created with none, which saves the CCM a request.
const NoEphemeralIPs = " eph=0"

// HasNoEphemeralIPs reports whether a description is that of a node which was created with none.
func HasNoEphemeralIPs(description string) bool {
	mark, _ := ParseMark(description)
	return mark.Kind == NodeClaim && strings.HasSuffix(description, NoEphemeralIPs)
}
