package registration

import (
	"flag"
	"time"
)

// Settings are the controller's patience.
type Settings struct {
	// Timeout is how long a launched node may take to join. Zero means Karpenter's own limit.
	Timeout time.Duration
}

// coreTimeout is when Karpenter gives a claim up, whatever Timeout says.
const coreTimeout = 15 * time.Minute

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	fs.DurationVar(&s.Timeout, "join-timeout", coreTimeout,
		"How long a launched node may take to join before it is replaced. Karpenter itself waits 15m at most.")
}
