// Package client is the Go client of Sandlot's HTTP API.
//
//	c, err := client.FromEnv()
//	...
//	sandbox, err := c.Create(ctx, api.CreateRequest{})
//	...
//	defer c.Destroy(context.WithoutCancel(ctx), sandbox.ID)
//	result, err := c.Exec(ctx, sandbox.ID, api.ExecRequest{Command: "uname -a"})
//
// Every error is an [*api.Error], with a stable code and the blame for it. A server that cannot be
// reached is [api.CodeUnavailable], and a context that ends is [api.CodeCancelled], wrapping the
// context's error. A command that fails is no error: see the result's Outcome and ExitCode.
//
// Calls are safe across a lost reply or a restart of the server: each POST carries an idempotency
// key, and a call that fails in a retryable way is repeated for a while. See [WithRetryFor].
//
// A method that takes an [io.Reader] never closes it. If it returns before the reader's end, a read
// may still be pending, so do not use that reader again.
package client

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// Each call in flight takes a connection, and a trainer makes thousands at once.
	maxIdleConnections = 16384
	idleTimeout        = 90 * time.Second
	connectTimeout     = 30 * time.Second
	// A wrong address often gives no answer at all.
	firstConnectTimeout = 5 * time.Second
)

// Client calls one server. It is safe for concurrent use; make one and share it.
type Client struct {
	base          string
	authorization string
	signing       ed25519.PrivateKey // nil unless it signs
	keyID         string
	http          *http.Client
	transport     *http.Transport // the Client's own, unused after WithHTTPClient
	upgrades      func() http.RoundTripper
	retryFor      time.Duration
	reached       atomic.Bool // there has been a sign that the URL is right
	owners        sync.Map    // by name, of the jobs that it keeps and that park
}

// Option changes a Client as it is made.
type Option func(*Client)

// WithHTTPClient sends requests through h, for TLS settings or tracing. Its Timeout should be zero,
// as it would cut long commands short. With a unix URL, h must dial the socket itself.
func WithHTTPClient(h *http.Client) Option {
	return func(c *Client) { c.http = h }
}

// New returns a client of the server at serverURL: http://HOST:PORT, https://HOST/PREFIX or
// unix:///PATH. It does not connect until the first call.
func New(serverURL, key string, opts ...Option) (*Client, error) {
	key = strings.TrimSpace(key)
	if key == "" || strings.ContainsFunc(key, unicode.IsControl) {
		return nil, invalid("the API key is empty or holds a control character")
	}
	c := &Client{
		authorization: "Bearer " + key,
		retryFor:      defaultRetryFor,
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			TLSHandshakeTimeout: connectTimeout,
			MaxIdleConnsPerHost: maxIdleConnections,
			IdleConnTimeout:     idleTimeout,
			DisableCompression:  true,
		},
	}
	c.transport.DialContext = c.dial
	c.upgrades = sync.OnceValue(c.upgradeTransport)
	u, err := url.Parse(strings.TrimSpace(serverURL))
	switch {
	case err != nil || u.User != nil || u.RawQuery != "" || u.ForceQuery || u.Fragment != "":
	case (u.Scheme == "http" || u.Scheme == "https") && u.Host != "":
		c.base = strings.TrimRight(u.String(), "/")
	case u.Scheme == "unix" && u.Host == "" && u.Path != "":
		c.base = "http://localhost"
		c.transport.Proxy = nil
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return c.dial(ctx, "unix", u.Path)
		}
	}
	if c.base == "" {
		// The URL is not quoted, as it may hold a password.
		return nil, invalid("the server's URL must look like http://HOST:PORT, https://HOST/PREFIX or unix:///PATH")
	}
	c.http = &http.Client{
		Transport: c.transport,
		// Following a redirect would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, opt := range opts {
		opt(c)
	}
	return c, nil
}

func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: firstConnectTimeout}
	if c.reached.Load() {
		dialer.Timeout = connectTimeout
	}
	return dialer.DialContext(ctx, network, address)
}

// FromEnv returns a client of the server at SANDLOT_URL, with the key in SANDLOT_API_KEY. It signs if SANDLOT_SIGN is 1.
func FromEnv(opts ...Option) (*Client, error) {
	for _, name := range []string{"SANDLOT_URL", "SANDLOT_API_KEY"} {
		if os.Getenv(name) == "" {
			return nil, invalid("%s is not set", name)
		}
	}
	if os.Getenv("SANDLOT_SIGN") == "1" {
		opts = append(opts[:len(opts):len(opts)], WithSignatures())
	}
	return New(os.Getenv("SANDLOT_URL"), os.Getenv("SANDLOT_API_KEY"), opts...)
}

// Close drops the Client's idle connections. Calls in flight and sandboxes are left alone.
func (c *Client) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

// Info describes the node that answers.
func (c *Client) Info(ctx context.Context) (*api.NodeInfo, error) {
	return fetch[api.NodeInfo](ctx, c, request{method: http.MethodGet, path: "/v1/info"})
}

// ListNodes returns a gateway's nodes, those that are down included. A node lists itself.
func (c *Client) ListNodes(ctx context.Context) (*api.NodeList, error) {
	return fetch[api.NodeList](ctx, c, request{method: http.MethodGet, path: "/v1/nodes"})
}

// Health has the node create a sandbox, run a command in it and destroy it. A failure is the
// answer, so it is not retried.
func (c *Client) Health(ctx context.Context) (*api.Health, error) {
	return fetch[api.Health](ctx, c, request{method: http.MethodGet, path: "/v1/health", once: true})
}

// Metrics returns the node's metrics as Prometheus text.
func (c *Client) Metrics(ctx context.Context, req api.MetricsRequest) (io.ReadCloser, error) {
	get := request{method: http.MethodGet, path: "/metrics"}
	if req.NoSandboxes {
		get.query = url.Values{"no_sandboxes": {"true"}}
	}
	return c.open(ctx, get)
}
