package oxide

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Identity is who the client is and where it works.
type Identity struct {
	User    User
	Project Project
	// Region and Zone are the configured ones, or else the silo's name.
	Region, Zone string
}

// Identity asks the rack until it has answered once.
func (c *Client) Identity(ctx context.Context) (Identity, error) {
	if known := c.identity.Load(); known != nil {
		return *known, nil
	}
	user, err := c.CurrentUserView(ctx)
	if err != nil {
		return Identity{}, err
	}
	if user.SiloName == "" {
		return Identity{}, &Error{Operation: "current_user_view", Class: RetryLater, cause: errNotTheAPI}
	}
	project, err := c.ProjectView(ctx)
	if err != nil {
		return Identity{}, err
	}
	identity := Identity{
		User:    user,
		Project: project,
		Region:  cmp.Or(c.config.Region, user.SiloName),
		Zone:    cmp.Or(c.config.Zone, user.SiloName),
	}
	c.identity.Store(&identity)
	return identity, nil
}

// checkTimeout keeps a silent rack from holding start-up past a liveness probe.
const checkTimeout = 10 * time.Second

// Check fails when the host, the token or the project is wrong, and names which.
// A rack that is merely down is logged to the context's logger and is no failure.
func (c *Client) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := c.Identity(ctx)
	if mistake := c.Misconfiguration(err); mistake != nil {
		return mistake
	}
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "the rack does not answer; starting without it", "host", c.Host())
	}
	return nil
}

// Misconfiguration names the setting behind an error of Identity. It returns nil if no setting is to blame.
func (c *Client) Misconfiguration(err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return nil
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the certificate of OXIDE_HOST %s is not trusted; check the host, or set OXIDE_CA_FILE: %w", c.Host(), err)
	}
	switch {
	case isWrongHost(e):
		return fmt.Errorf("OXIDE_HOST %s is not an Oxide silo: %w", c.Host(), err)
	case strings.Contains(e.Message, "does not support this API version"):
		return fmt.Errorf("the rack at OXIDE_HOST %s is too old; API version %s needs release 20 or later: %w", c.Host(), APIVersion, err)
	case e.Class == RetryLater:
		return nil
	case e.Operation == projectViewOperation && e.Status != http.StatusUnauthorized:
		return fmt.Errorf("OXIDE_PROJECT %q does not exist, or the token may not read it: %w", c.config.Project, err)
	case e.Class == NoAccess:
		return fmt.Errorf("%s refuses the token in %s, which is wrong, expired or revoked: %w", c.Host(), c.config.tokenSource(), err)
	}
	return fmt.Errorf("OXIDE_HOST %s is not an Oxide silo: %w", c.Host(), err)
}

func isWrongHost(e *Error) bool {
	if dns, ok := errors.AsType[*net.DNSError](e); ok {
		return dns.IsNotFound
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](e)
	return notTLS || errors.Is(e, http.ErrSchemeMismatch) || (errors.Is(e, errNotTheAPI) && !isPassing(e.Status))
}

// TokenExpiry returns when the user's first token expires, or the zero time if none does.
// The API does not say which of a user's tokens made a request, so this is a lower bound.
func (c *Client) TokenExpiry(ctx context.Context) (time.Time, error) {
	tokens, err := c.CurrentUserAccessTokenList(ctx)
	if err != nil {
		return time.Time{}, err
	}
	var first time.Time
	for _, token := range tokens {
		if token.Expires.After(time.Now()) && (first.IsZero() || token.Expires.Before(first)) {
			first = token.Expires
		}
	}
	return first, nil
}

const tokenExpiryInterval = 5 * time.Minute

// WatchTokenExpiry keeps the metric of the token's time left current until ctx ends.
func (c *Client) WatchTokenExpiry(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		switch expiry, err := c.TokenExpiry(ctx); {
		case IsNoAccess(err):
			c.metrics.tokenTimeLeft.Set(0)
		case err != nil:
			logr.FromContextOrDiscard(ctx).Error(err, "reading the token's expiry")
		case expiry.IsZero():
			c.metrics.tokenTimeLeft.Set(math.Inf(1))
		default:
			c.metrics.tokenTimeLeft.Set(time.Until(expiry).Seconds())
		}
	}, tokenExpiryInterval)
	return nil
}
