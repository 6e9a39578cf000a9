// Package oxide is a client for the parts of the Oxide API that this project uses.
// It is the only product code that calls the rack. Methods are named after the API's operation IDs.
//
// Two habits of the rack shape it. The rack answers 404 for what a token may not see, so IsGone holds only for a
// not-found about that very object while the project can be read. And it finishes a call whose reply was lost, so
// reads are retried and writes never: the caller looks first.
package oxide

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

// APIVersion is the version of the API that every request asks for. Racks from release 20 on serve it.
const APIVersion = "2026060800.0.0"

// Client calls one rack on behalf of one project. It is safe for concurrent use.
type Client struct {
	config    Config
	base      *url.URL
	userAgent string
	// Reads are retried. Writes are not: the rack finishes a call whose reply was lost,
	// so only the caller can tell whether to send it again.
	reads, writes *http.Client
	metrics       *metrics
	identity      atomic.Pointer[Identity]
}

type options struct {
	userAgent  string
	registerer prometheus.Registerer
	transport  http.RoundTripper
	retries    int
}

// Option changes a default of New.
type Option func(*options)

// WithUserAgent names the calling program to the rack.
func WithUserAgent(userAgent string) Option { return func(o *options) { o.userAgent = userAgent } }

// WithMetrics exports the client's metrics.
func WithMetrics(registerer prometheus.Registerer) Option {
	return func(o *options) { o.registerer = registerer }
}

// WithTransport replaces the network.
func WithTransport(transport http.RoundTripper) Option {
	return func(o *options) { o.transport = transport }
}

// WithReadRetries sets how often a read that failed for a passing reason is sent again.
func WithReadRetries(retries int) Option { return func(o *options) { o.retries = retries } }

// New validates cfg and returns a client. It sends nothing: see Check.
func New(cfg Config, opts ...Option) (*Client, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	base, err := cfg.baseURL()
	if err != nil {
		return nil, err
	}
	o := options{userAgent: "karpenter-provider-oxide", retries: 2}
	for _, opt := range opts {
		opt(&o)
	}
	if o.transport == nil {
		if o.transport, err = newTransport(cfg.CAFile); err != nil {
			return nil, err
		}
	}
	if cfg.QPS > 0 {
		o.transport = limitedTransport{rate.NewLimiter(rate.Limit(cfg.QPS), cfg.Burst), o.transport}
	}
	writes := &http.Client{Transport: o.transport, CheckRedirect: refuseRedirect}
	return &Client{
		config:    cfg,
		base:      base,
		userAgent: o.userAgent,
		reads:     retrying(writes, o.retries),
		writes:    writes,
		metrics:   newMetrics(o.registerer),
	}, nil
}

// Host is the rack's URL.
func (c *Client) Host() string { return c.base.String() }

// IsHost reports whether a host, written as in OXIDE_HOST, is the client's.
func (c *Client) IsHost(host string) bool {
	other, err := Config{Host: host}.baseURL()
	return err == nil && strings.EqualFold(other.String(), c.Host())
}

// Project is the project's name or ID, as configured.
func (c *Client) Project() string { return c.config.Project }

func newTransport(caFile string) (*http.Transport, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 32
	// A node's connections come from its floating IP, and die in silence when that leaves. So the CCM never gets the reply
	// to a detach from its own node, and with Go's own keep-alive would leave the address unattached for 30 s.
	transport.DialContext = (&net.Dialer{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 9},
	}).DialContext
	if caFile == "" {
		return transport, nil
	}
	pem, err := textfile.Read(caFile)
	if err != nil {
		return nil, fmt.Errorf("OXIDE_CA_FILE: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("loading the system's certificates: %w", err)
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("OXIDE_CA_FILE %s holds no PEM certificate", caFile)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// refuseRedirect keeps the token on the configured host. The API itself never redirects.
func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

func retrying(client *http.Client, retries int) *http.Client {
	retrier := &retryablehttp.Client{
		HTTPClient:   client,
		RetryMax:     retries,
		RetryWaitMin: 250 * time.Millisecond,
		RetryWaitMax: 2 * time.Second,
		Backoff:      retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			if err == nil && !isPassing(resp.StatusCode) {
				return false, nil
			}
			return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
		},
	}
	standard := retrier.StandardClient()
	standard.CheckRedirect = refuseRedirect
	return standard
}

type limitedTransport struct {
	limiter *rate.Limiter
	next    http.RoundTripper
}

func (t limitedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.limiter.Wait(req.Context()); err != nil {
		return nil, fmt.Errorf("waiting under --oxide-qps: %w", err)
	}
	return t.next.RoundTrip(req)
}
