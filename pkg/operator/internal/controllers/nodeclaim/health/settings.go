package health

import (
	"flag"
	"time"
)

// Settings are the controller's patience.
type Settings struct {
	// DeadAfter is how long a node's instance may be stopped or failed. Zero leaves such nodes alone.
	DeadAfter time.Duration
	// StuckAfter is how long an instance may be starting.
	StuckAfter time.Duration
}

// DefaultSettings are those of the flags.
func DefaultSettings() Settings {
	return Settings{DeadAfter: 2 * time.Minute, StuckAfter: 5 * time.Minute}
}

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	defaults := DefaultSettings()
	fs.DurationVar(&s.DeadAfter, "replace-dead-after", defaults.DeadAfter,
		"How long a node's instance may be stopped or failed before the node is replaced. 0 turns this off.")
	fs.DurationVar(&s.StuckAfter, "replace-stuck-after", defaults.StuckAfter,
		"How long an instance may be starting before it is reported and replaced. 0 turns this off.")
}
