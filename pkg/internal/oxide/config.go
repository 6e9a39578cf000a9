package oxide

import (
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Config says which rack and project a Client talks to, and how fast.
type Config struct {
	Host string
	// Token is used when TokenFile is empty.
	Token Token
	// TokenFile is read for every request, so that a rotation needs no restart.
	TokenFile string
	// Project is a name or an ID.
	Project string
	// CAFile holds PEM certificates that are trusted beside the system's.
	CAFile string
	// Region and Zone default to the silo's name.
	Region, Zone string

	// QPS and Burst limit requests, retries included. A QPS of zero means no limit.
	QPS   float64
	Burst int
	// Timeout is the deadline of one call. Zero means the default.
	Timeout time.Duration
}

const (
	defaultQPS     = 50
	defaultBurst   = 100
	defaultTimeout = 30 * time.Second
)

// ConfigFromEnv reads the OXIDE_ variables. As in Oxide's tools, OXIDE_PROFILE beats a host and a token.
// The result is validated by New.
func ConfigFromEnv() (Config, error) {
	cfg := Config{
		Host:      env("OXIDE_HOST"),
		Token:     Token(env("OXIDE_TOKEN")),
		TokenFile: env("OXIDE_TOKEN_FILE"),
		Project:   env("OXIDE_PROJECT"),
		CAFile:    env("OXIDE_CA_FILE"),
		Region:    env("OXIDE_REGION"),
		Zone:      env("OXIDE_ZONE"),
		QPS:       defaultQPS,
		Burst:     defaultBurst,
		Timeout:   defaultTimeout,
	}
	name := env("OXIDE_PROFILE")
	if name == "" {
		return cfg, nil
	}
	dir, err := DefaultConfigDir()
	if err != nil {
		return Config{}, fmt.Errorf("OXIDE_PROFILE: %w", err)
	}
	profile, err := LoadProfile(dir, name)
	if err != nil {
		return Config{}, fmt.Errorf("OXIDE_PROFILE: %w", err)
	}
	cfg.Host, cfg.Token, cfg.TokenFile = profile.Host, profile.Token, ""
	return cfg, nil
}

// env trims because a Secret made with echo ends in a newline.
func env(name string) string {
	return strings.TrimSpace(os.Getenv(name))
}

// AddFlags registers the rate limit and the deadline.
func (c *Config) AddFlags(fs *flag.FlagSet) {
	fs.Float64Var(&c.QPS, "oxide-qps", defaultQPS, "Most requests a second sent to the Oxide API. 0 means no limit.")
	fs.IntVar(&c.Burst, "oxide-burst", defaultBurst, "Most requests sent to the Oxide API in one burst.")
	fs.DurationVar(&c.Timeout, "oxide-timeout", defaultTimeout, "Deadline of one call to the Oxide API. Creating an instance gets four times as long, and a call that waits for a sled a minute more.")
}

// validate reports every mistake together.
func (c Config) validate() error {
	_, hostErr := c.baseURL()
	_, tokenErr := c.token()
	errs := []error{hostErr, tokenErr, validateLabel("OXIDE_REGION", c.Region), validateLabel("OXIDE_ZONE", c.Zone)}
	if c.Project == "" {
		errs = append(errs, errors.New("OXIDE_PROJECT is not set"))
	}
	if c.QPS < 0 || (c.QPS > 0 && c.Burst < 1) || c.Timeout < 0 {
		errs = append(errs, errors.New("--oxide-qps and --oxide-timeout must not be negative, and --oxide-burst must be at least 1"))
	}
	return errors.Join(errs...)
}

func validateLabel(variable, value string) error {
	if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
		return fmt.Errorf("%s %q cannot be a label value: %s", variable, value, problems[0])
	}
	return nil
}

// baseURL drops any path, so that an address copied from the web console works.
func (c Config) baseURL() (*url.URL, error) {
	host := c.Host
	if host == "" {
		return nil, errors.New("OXIDE_HOST is not set")
	}
	if !strings.Contains(host, "://") {
		host = "https://" + host
	}
	parsed, err := url.Parse(host)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
		return nil, fmt.Errorf("OXIDE_HOST %q is not a host name or an http(s) URL", c.Host)
	}
	return &url.URL{Scheme: parsed.Scheme, Host: parsed.Host}, nil
}
