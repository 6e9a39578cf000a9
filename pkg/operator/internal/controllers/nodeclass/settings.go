package nodeclass

import (
	"flag"
	"time"
)

// Settings say how closely the rack is followed.
type Settings struct {
	// RefreshInterval is how often selectors are resolved again. Zero means the default.
	RefreshInterval time.Duration
}

const defaultRefreshInterval = time.Minute

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	fs.DurationVar(&s.RefreshInterval, "nodeclass-refresh-interval", defaultRefreshInterval,
		"How often the images, subnets and Secrets that NodeClasses name are read again.")
}
