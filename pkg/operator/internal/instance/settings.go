package instance

import (
	"errors"
	"flag"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
)

// longestTimeout leaves room for a last attempt and its clean-up before Karpenter drops a claim at 5 minutes.
const longestTimeout = 2 * time.Minute

// Settings bound launches.
type Settings struct {
	MaxConcurrent int
	// Timeout is how long after its NodeClaim was made a launch is given up, and how long one attempt may take.
	Timeout time.Duration
	// StartTimeout is how long a start that the rack does not answer may leave its instance starting.
	StartTimeout time.Duration
	QuotaReserve capacity.Percent
}

// DefaultSettings are those of the flags.
func DefaultSettings() Settings {
	return Settings{MaxConcurrent: 10, Timeout: 90 * time.Second, StartTimeout: 25 * time.Second}
}

// AddFlags registers the settings.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	defaults := DefaultSettings()
	fs.IntVar(&s.MaxConcurrent, "max-concurrent-launches", defaults.MaxConcurrent,
		"Most instances being created and started at once. Above 10, fewer are while the rack fails or is slow.")
	fs.DurationVar(&s.Timeout, "launch-timeout", defaults.Timeout,
		"How long a launch may queue, fail or stay in the state creating before it is given up, at most 2m.")
	fs.DurationVar(&s.StartTimeout, "start-timeout", defaults.StartTimeout,
		"How long the rack may leave a new instance's start unanswered before its sled counts as down and the launch is replaced.")
	fs.Var(&s.QuotaReserve, "quota-reserve", "The `percentage` of the silo's vCPU, memory and storage quota that launches leave free for others, such as 10%.")
}

// Validate reports every mistake together.
func (s Settings) Validate() error {
	var errs []error
	if s.MaxConcurrent < 1 {
		errs = append(errs, errors.New("--max-concurrent-launches must be at least 1"))
	}
	if s.Timeout <= 0 || s.Timeout > longestTimeout {
		errs = append(errs, errors.New("--launch-timeout must be above 0 and at most 2m"))
	}
	if s.StartTimeout <= 0 {
		errs = append(errs, errors.New("--start-timeout must be above 0"))
	}
	return errors.Join(errs...)
}
