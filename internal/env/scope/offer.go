package scope

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// The owner asks the server for ChannelPath with the key from KeyVariable. After the 101 the roles
// turn: the server is an HTTP/2 client of the owner. So one way in serves every runtime.
const (
	ChannelPath = "/sandlot/channel"
	KeyVariable = "SANDLOT_ENV_CHANNEL_KEY"

	channelProtocol = "sandlot-channel"
	maxCalls        = 10000
)

// call is the body of each request on a channel, and answer of each reply.
type (
	call struct {
		Key  string          `json:"key"` // for idempotency
		ID   string          `json:"id,omitempty"`
		Exec api.ExecRequest `json:"exec,omitzero"`
		Task int             `json:"task,omitempty"`
	}
	answer struct {
		ID     string           `json:"id,omitempty"`
		Result *api.ExecResult  `json:"result,omitempty"`
		Task   *api.Task        `json:"task,omitempty"`
		Grade  *api.GradeResult `json:"grade,omitempty"`
		Error  *api.Error       `json:"error,omitempty"`
	}
)

func onlyHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

// Offer lends a Scope to one server.
type Offer struct {
	// Key goes to the server in KeyVariable, so that nobody else can pose as its owner.
	Key string

	scope  *Scope
	server *http.Server
}

// NewOffer takes s over.
func NewOffer(s *Scope) *Offer {
	o := &Offer{Key: rand.Text(), scope: s}
	o.server = &http.Server{
		Handler: o, Protocols: onlyHTTP2(), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxCalls}, ErrorLog: log.New(io.Discard, "", 0),
	}
	return o
}

// Connect makes the channel, and makes it again whenever it breaks, until Close.
func (o *Offer) Connect(ctx context.Context, dial func(context.Context) (net.Conn, error)) error {
	first, err := o.upgrade(ctx, dial)
	if err != nil {
		return fmt.Errorf("give the server its channel to the node: %w", err)
	}
	l := &redialer{address: first.LocalAddr(), next: first, dial: func(ctx context.Context) (*channelConn, error) { return o.upgrade(ctx, dial) }}
	l.ctx, l.stop = context.WithCancel(o.scope.alive)
	go o.server.Serve(l) //nolint:errcheck // it ends only with Close
	return nil
}

// Close ends the channel and the scope.
func (o *Offer) Close() error { return errors.Join(o.server.Close(), o.scope.Close()) }

func (o *Offer) upgrade(ctx context.Context, dial func(context.Context) (net.Conn, error)) (*channelConn, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	c := &channelConn{Conn: conn, reader: bufio.NewReader(conn), closed: make(chan struct{})}
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: env\r\nConnection: Upgrade\r\nUpgrade: %s\r\nAuthorization: Bearer %s\r\n\r\n", ChannelPath, channelProtocol, o.Key)
	var reply *http.Response
	if err == nil {
		reply, err = http.ReadResponse(c.reader, nil) //nolint:bodyclose // the connection is closed or kept
	}
	if err == nil && reply.StatusCode != http.StatusSwitchingProtocols {
		err = fmt.Errorf("it answered %s", reply.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func (o *Offer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req call
	var reply answer
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, api.MaxRequestBytes)).Decode(&req)
	// A call goes on if the channel breaks, for its repeat to collect.
	ctx := api.WithIdempotencyKey(o.scope.alive, o.scope.name+"-"+req.Key)
	switch path := r.URL.Path; {
	case err != nil:
		err = api.Errorf(api.CodeTooLarge, "read the call: %w", err)
	case path == "/create":
		reply.ID, err = o.scope.Create(ctx)
	case path == "/exec":
		reply.Result, err = o.scope.Exec(ctx, req.ID, req.Exec)
	case path == "/run":
		reply.Result, err = o.scope.Run(ctx, req.Exec)
	case path == "/task":
		reply.Task, err = o.scope.Task(ctx, req.Task)
	case path == "/rollout":
		reply.ID, err = o.scope.Rollout(ctx, req.Task)
	case path == "/grade":
		reply.Grade, err = o.scope.Grade(ctx, req.ID)
	case path == "/destroy":
		err = o.scope.Destroy(o.scope.alive, req.ID)
	default:
		err = api.Errorf(api.CodeRouteNotFound, "an environment's channel has no %.64q", path)
	}
	if err != nil {
		reply = answer{Error: typed(err)}
	}
	_ = json.NewEncoder(w).Encode(reply) // a server that has gone will ask again
}

func typed(err error) *api.Error {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e
	}
	return api.Errorf(api.CodeInternal, "%w", err)
}

// channelConn tells when it has been closed.
type channelConn struct {
	net.Conn
	reader  *bufio.Reader
	closing sync.Once
	closed  chan struct{}
}

func (c *channelConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *channelConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// redialer is a listener whose connections it makes itself, one after another.
type redialer struct {
	ctx        context.Context
	stop       context.CancelFunc
	dial       func(context.Context) (*channelConn, error)
	address    net.Addr
	next, last *channelConn
}

func (l *redialer) Accept() (net.Conn, error) {
	if l.last != nil {
		select {
		case <-l.last.closed:
		case <-l.ctx.Done():
		}
	}
	for pause := 10 * time.Millisecond; l.next == nil; pause = min(2*pause, 2*time.Second) {
		select {
		case <-time.After(pause):
			l.next, _ = l.dial(l.ctx) // the proxy reports a server that has gone
		case <-l.ctx.Done():
			return nil, net.ErrClosed
		}
	}
	l.last, l.next = l.next, nil
	return l.last, nil
}

func (l *redialer) Close() error {
	l.stop()
	return nil
}

func (l *redialer) Addr() net.Addr { return l.address }
