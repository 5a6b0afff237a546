package link

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// maxInlineBody fits any socket's buffer, so the node cannot answer while the request is still being written.
const maxInlineBody = 16 << 10

// inlineTransport makes a call on its caller's goroutine. An http.Transport hands each to two others, and those
// wake-ups are much of what a gateway adds.
type inlineTransport struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu      sync.Mutex
	idle    []*inlineConn // oldest first
	sweeper *time.Timer   // nil unless one is due
}

type inlineConn struct {
	*conn
	in        *bufio.Reader
	out       *bufio.Writer
	idleSince time.Time
}

// suitsInline reports whether a request is short, in memory, and leaves its connection to HTTP.
func suitsInline(req *http.Request) bool {
	empty := req.Body == nil || req.Body == http.NoBody
	return req.Header.Get("Upgrade") == "" && (empty || req.GetBody != nil && req.ContentLength > 0 && req.ContentLength <= maxInlineBody)
}

func (t *inlineTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := t.takeIdle()
	if c == nil {
		fresh, err := t.dial(ctx, "tcp", req.URL.Host)
		if err != nil {
			return nil, err
		}
		c = &inlineConn{conn: fresh.(*conn), in: bufio.NewReader(fresh), out: bufio.NewWriter(fresh)}
	}
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c})
	}
	unwatch := context.AfterFunc(ctx, c.abort)
	reply, err := c.exchange(req)
	if err != nil {
		unwatch()
		c.abort()
		return nil, err
	}
	body := &inlineBody{Reader: reply.Body, ctx: ctx, release: func(whole bool) {
		if unwatch() && whole && !reply.Close && c.in.Buffered() == 0 {
			t.putIdle(c)
		} else {
			c.abort()
		}
	}}
	if reply.Body == http.NoBody {
		body.end(true)
	} else {
		reply.Body = body
	}
	return reply, nil
}

func (c *inlineConn) exchange(req *http.Request) (*http.Response, error) {
	if err := req.Write(c.out); err != nil {
		return nil, err
	}
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	for {
		if reply, err := http.ReadResponse(c.in, req); err != nil || reply.StatusCode >= http.StatusOK {
			return reply, err
		}
	}
}

// abort closes the socket first, as TLS would wait to announce the end.
func (c *inlineConn) abort() {
	c.NetConn().Close()
	c.Close()
}

func (t *inlineTransport) takeIdle() *inlineConn {
	for {
		t.mu.Lock()
		last := len(t.idle) - 1
		if last < 0 {
			t.mu.Unlock()
			return nil
		}
		c := t.idle[last]
		t.idle[last], t.idle = nil, t.idle[:last]
		t.mu.Unlock()
		if isQuiet(c.NetConn()) {
			return c
		}
		c.abort()
	}
}

func (t *inlineTransport) putIdle(c *inlineConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) >= maxIdleConnections {
		c.abort()
		return
	}
	c.idleSince, t.idle = time.Now(), append(t.idle, c)
	if t.sweeper == nil {
		t.sweeper = time.AfterFunc(idleTimeout, t.sweep)
	}
}

func (t *inlineTransport) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.idle) > 0 && time.Since(t.idle[0].idleSince) >= idleTimeout {
		t.idle[0].abort()
		t.idle[0], t.idle = nil, t.idle[1:]
	}
	if t.sweeper = nil; len(t.idle) > 0 {
		t.sweeper = time.AfterFunc(max(time.Second, idleTimeout-time.Since(t.idle[0].idleSince)), t.sweep)
	}
}

// inlineBody gives its connection back once it has been read to the end.
type inlineBody struct {
	io.Reader
	ctx     context.Context
	release func(whole bool)
	ended   atomic.Bool
}

func (b *inlineBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == nil {
		return n, nil
	}
	whole := errors.Is(err, io.EOF)
	if b.end(whole); !whole && b.ctx.Err() != nil {
		return n, b.ctx.Err()
	}
	return n, err
}

func (b *inlineBody) Close() error {
	b.end(false)
	return nil
}

func (b *inlineBody) end(whole bool) {
	if !b.ended.Swap(true) {
		b.release(whole)
	}
}
