package link

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
)

const (
	// bearer is no secret. TLS has proved who calls, and the API wants a key all the same.
	bearer = "link"

	maxIdleConnections = 4096
	idleTimeout        = 90 * time.Second
	connectTimeout     = 10 * time.Second
)

// ErrNotSent is wrapped by the error of a call that cannot have reached its node.
var ErrNotSent = errors.New("it cannot be reached")

var errCut = errors.New("it has stopped answering")

// Answered reports whether an error is the node's own word, and not a failure to hear from it.
func Answered(err error) bool {
	typed, ok := errors.AsType[*api.Error](err)
	return ok && typed.Unwrap() == nil
}

// Peer calls one node. Its Client has the public API, and never retries.
type Peer struct {
	*client.Client
	// Address is HOST:PORT.
	Address string

	nodeID    string
	identity  *Identity
	transport *http.Transport
	inline    inlineTransport

	mu   sync.Mutex
	open context.Context // ends at Cut, and each connection with it
	cut  context.CancelFunc
}

// ParseAddress takes HOST:PORT, or a node's URL, and returns the first.
func ParseAddress(text string) (string, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Port() == "" || u.User != nil || strings.Trim(u.RequestURI(), "/") != "" {
		// It is not quoted, as it may hold a password.
		return "", api.Errorf(api.CodeInvalidRequest, "a node's address must look like http://HOST:PORT")
	}
	return u.Host, nil
}

// NewPeer returns a Peer with connections of its own. Unless nodeID is empty, no other node takes its calls.
func (id *Identity) NewPeer(address, nodeID string) (_ *Peer, err error) {
	p := &Peer{nodeID: nodeID, identity: id}
	if p.Address, err = ParseAddress(address); err != nil {
		return nil, err
	}
	p.open, p.cut = context.WithCancel(context.Background())
	p.inline.dial = p.dial
	p.transport = &http.Transport{DialContext: p.dial, MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: idleTimeout, DisableCompression: true}
	p.Client, err = client.New("http://"+p.Address, bearer, client.WithRetryFor(0), client.WithHTTPClient(&http.Client{Transport: p}))
	return p, err
}

// Peer returns the one that all share for an address. Nobody cuts it, so bound each call by its context.
func (id *Identity) Peer(address string) (*Peer, error) {
	if p, known := id.peers.Load(address); known {
		return p.(*Peer), nil
	}
	p, err := id.NewPeer(address, "")
	if err != nil {
		return nil, err
	}
	first, _ := id.peers.LoadOrStore(address, p)
	return first.(*Peer), nil
}

// Cut breaks every call and connection, and fails new ones at once until Mend.
func (p *Peer) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
}

// Mend undoes Cut.
func (p *Peer) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil {
		p.open, p.cut = context.WithCancel(context.Background())
	}
}

func (p *Peer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	p.mu.Lock()
	open := p.open
	p.mu.Unlock()
	if open.Err() != nil {
		return nil, errCut
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(open, cancel)()
	raw, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: tls.Client(raw, p.identity.config())}
	if err := c.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	stop := context.AfterFunc(open, func() {
		_ = c.SetLinger(0) // what is still unsent must not arrive when a partition heals
		raw.Close()
	})
	c.closed = func() { stop() }
	return c, nil
}

// RoundTrip adds the Caller and the trace to a request, and types a failure.
func (p *Peer) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	trace.Inject(ctx, req.Header)
	if outer, ok := ctx.Value(hangUpKey{}).(context.Context); ok {
		ctx = outer
	}
	var connected atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}))
	if p.nodeID != "" {
		req.Header.Set(nodeHeader, p.nodeID)
	}
	if caller, _ := json.Marshal(CallerOf(ctx)); len(caller) > len("{}") { // it has only plain fields
		req.Header.Set(callerHeader, string(caller))
	}
	transport := http.RoundTripper(p.transport)
	if suitsInline(req) {
		transport = &p.inline
	}
	reply, err := transport.RoundTrip(req)
	if err == nil {
		return reply, nil
	}
	if _, fromUpload := errors.AsType[*api.Error](err); fromUpload {
		return nil, err
	}
	switch {
	case ctx.Err() != nil:
		return nil, api.Errorf(api.CodeCancelled, "%w", ctx.Err())
	case !connected.Load():
		return nil, api.Errorf(api.CodeUnavailable, "node %s: %w: %w", p.name(), ErrNotSent, err)
	}
	return nil, p.broken(err)
}

// broken does not wrap, or a reader could take the cause for a clean end.
func (p *Peer) broken(cause error) error {
	return api.Errorf(api.CodeUnavailable, "node %s: %w: %v", p.name(), errCut, cause)
}

func (p *Peer) name() string { return strings.TrimSpace(p.nodeID + " at " + p.Address) }
