package client

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
)

// DialPort connects to a TCP port on the sandbox's loopback. If nothing listens there, it fails at
// once with [api.CodePortClosed]. Only the dialling is bound by ctx.
//
// The connection has deadlines and a method CloseWrite() error, and its errors are those of package
// net. One that breaks reads as a reset, not as io.EOF, except through a proxy that hides resets, or
// over a unix URL after CloseWrite. Until it is closed it keeps the sandbox from being idle.
func (c *Client) DialPort(ctx context.Context, id string, port int) (conn net.Conn, err error) {
	r := request{method: http.MethodGet, path: sandboxPath(id) + "/ports/" + strconv.Itoa(port)}
	err = c.retry(ctx, &r, func() (err error) {
		conn, err = c.upgrade(ctx, r.path)
		return err
	})
	return conn, err
}

func (c *Client) upgrade(ctx context.Context, path string) (net.Conn, error) {
	conn := new(portConn)
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn.Conn = info.Conn }})
	req, err := http.NewRequestWithContext(traced, http.MethodGet, c.base+path, nil)
	if err != nil {
		return nil, invalid("%w", err)
	}
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}
	c.identify(ctx, req.Header)
	c.authenticate(req, nil)
	reply, err := c.upgrades().RoundTrip(req)
	if err != nil {
		return nil, transportError(ctx, err)
	}
	if reply.StatusCode != http.StatusSwitchingProtocols {
		defer reply.Body.Close()
		return nil, c.replyError(reply)
	}
	c.reached.Store(true)
	if conn.Conn == nil {
		reply.Body.Close()
		return nil, api.Errorf(api.CodeInvalidRequest, "the transport given to WithHTTPClient hides its connections, which DialPort needs")
	}
	conn.Conn, conn.incoming = withWriteDeadlines(conn.Conn), reply.Body
	return conn, nil
}

// upgradeTransport returns a transport like the Client's that keeps to HTTP/1, as HTTP/2 has no upgrades.
func (c *Client) upgradeTransport() http.RoundTripper {
	usual := c.http.Transport
	if usual == nil {
		usual = http.DefaultTransport
	}
	t, ok := usual.(*http.Transport)
	if !ok {
		return usual
	}
	t = t.Clone()
	t.DisableKeepAlives, t.TLSNextProto, t.Protocols = true, nil, new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	return t
}

// portConn is a connection to the server that has become one to a sandbox.
type portConn struct {
	net.Conn
	incoming    io.Reader // what came along with the reply, and then Conn
	reading     sync.Mutex
	writing     sync.Mutex
	writeClosed atomic.Bool
}

func (c *portConn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.incoming.Read(p)
	if errors.Is(err, io.EOF) && c.hungUp() {
		err = &net.OpError{Op: "read", Net: "unix", Addr: c.RemoteAddr(), Err: syscall.ECONNRESET}
	}
	return n, err
}

// hungUp stands in for the reset that a Unix socket lacks: at a clean end the server closes only its own half.
func (c *portConn) hungUp() bool {
	if _, unix := c.Conn.(*net.UnixConn); !unix || !c.writing.TryLock() {
		return false // a write that is under way finds out by itself
	}
	defer c.writing.Unlock()
	_, err := c.Conn.Write(nil)
	return errors.Is(err, syscall.EPIPE) && !c.writeClosed.Load()
}

func (c *portConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.Conn.Write(p)
}

// CloseWrite gives the other side the end of its input.
func (c *portConn) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	c.writeClosed.Store(true)
	return half.CloseWrite()
}

// SetLinger is that of a TCP connection: after zero, Close is a reset.
func (c *portConn) SetLinger(seconds int) error {
	tcp, ok := c.Conn.(interface{ SetLinger(int) error })
	if !ok {
		return errors.ErrUnsupported
	}
	return tcp.SetLinger(seconds)
}
