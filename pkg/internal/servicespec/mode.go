package servicespec

import (
	"fmt"
	"slices"
	"strings"
)

// FirewallMode is how much of the VPC's firewall is opened for a Service. Each mode includes the one before.
type FirewallMode int

const (
	// FirewallNone writes no rule.
	FirewallNone FirewallMode = iota
	// FirewallFrontend opens the Service's ports on the holder.
	FirewallFrontend
	// FirewallAll also opens the Service's node ports within the VPC.
	FirewallAll
)

var firewallModeNames = []string{"None", "Frontend", "All"}

func (m FirewallMode) String() string { return firewallModeNames[m] }

// Type implements pflag.Value.
func (FirewallMode) Type() string { return "mode" }

// Set reads a mode's name, in any case.
func (m *FirewallMode) Set(text string) error {
	index := slices.IndexFunc(firewallModeNames, func(name string) bool { return strings.EqualFold(name, text) })
	if index < 0 {
		return fmt.Errorf("%q is not None, Frontend or All", text)
	}
	*m = FirewallMode(index)
	return nil
}
