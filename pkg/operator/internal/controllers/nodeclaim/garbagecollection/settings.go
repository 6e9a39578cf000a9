package garbagecollection

import (
	"flag"
	"time"
)

// Settings say how cautious collection is.
type Settings struct {
	// GracePeriod is how long an owner must be missing.
	GracePeriod time.Duration
	// ReportOnly deletes nothing.
	ReportOnly bool
}

// DefaultSettings are those of the flags.
func DefaultSettings() Settings { return Settings{GracePeriod: 5 * time.Minute} }

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	fs.DurationVar(&s.GracePeriod, "gc-grace-period", DefaultSettings().GracePeriod,
		"How long an instance or disk must have been without its NodeClaim before it is collected.")
	fs.BoolVar(&s.ReportOnly, "gc-report-only", false,
		"Report instances, disks and groups whose owner is gone, but do not delete them.")
}
