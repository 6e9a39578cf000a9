package nomination

import (
	"errors"
	"flag"
	"time"
)

// defaultTimeout lets the scheduler get round to a pod behind 3,000 others, at its default of 50 requests a second.
const defaultTimeout = time.Minute

// Settings are the operator's choices.
type Settings struct{ Timeout time.Duration }

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	fs.DurationVar(&s.Timeout, "nomination-timeout", defaultTimeout,
		"How long a new node that is ready is kept for the pods that it was launched for, while pods of other sizes wait. 0 keeps none, and patches no pod.")
}

// Validate reports a mistake.
func (s Settings) Validate() error {
	if s.Timeout < 0 || s.Timeout > maxTaintAge {
		return errors.New("--nomination-timeout must be from 0 to " + maxTaintAge.String())
	}
	return nil
}
