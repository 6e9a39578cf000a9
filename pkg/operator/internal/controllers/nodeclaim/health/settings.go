package health

import (
	"errors"
	"flag"
	"time"
)

// Settings are the controller's patience.
type Settings struct {
	// DeadAfter is how long a node's instance may be stopped or failed. Zero leaves such nodes alone.
	DeadAfter time.Duration
	// StuckAfter is how long an instance may be starting.
	StuckAfter time.Duration
	// DataAfter is how long a node that holds data may be down. Zero waits for good.
	DataAfter time.Duration
	// HoldReturned is how long such a node is held after it has come back.
	HoldReturned time.Duration
}

// DefaultSettings are those of the flags.
func DefaultSettings() Settings {
	return Settings{DeadAfter: 2 * time.Minute, StuckAfter: 5 * time.Minute, DataAfter: 24 * time.Hour, HoldReturned: time.Hour}
}

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	defaults := DefaultSettings()
	fs.DurationVar(&s.DeadAfter, "replace-dead-after", defaults.DeadAfter,
		"How long a node's instance may be stopped or failed before the node is replaced or, if it holds data, its pods are released. 0 turns the replacing off.")
	fs.DurationVar(&s.StuckAfter, "replace-stuck-after", defaults.StuckAfter,
		"How long an instance may be starting before it is reported and replaced. 0 turns this off.")
	fs.DurationVar(&s.DataAfter, "replace-data-node-after", defaults.DataAfter,
		"How long a node that holds data may be down before it is replaced. Its data disks are kept. 0 waits for good.")
	fs.DurationVar(&s.HoldReturned, "hold-returned-node-for", defaults.HoldReturned,
		"How long a node that holds data is kept from consolidation, drift, expiry and repair after it has come back.")
}

// Validate refuses a wait below zero.
func (s Settings) Validate() error {
	if s.DataAfter < 0 || s.HoldReturned < 0 {
		return errors.New("--replace-data-node-after and --hold-returned-node-for must not be negative")
	}
	return nil
}
