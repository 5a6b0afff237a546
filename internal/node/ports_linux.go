package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// DialPort connects to a port on the sandbox's loopback, by way of its guest.
func (n *Node) DialPort(ctx context.Context, id string, port int) (net.Conn, error) {
	if err := firstError(checkCount("port", port, math.MaxUint16), ctx.Err()); err != nil {
		return nil, err
	}
	s, err := n.use(ctx, id)
	if err != nil {
		return nil, err
	}
	stream, err := s.guest.Begin(ctx, &wire.Connect{Port: int64(port)})
	if err != nil {
		s.done()
		return nil, n.explain(s, err)
	}
	return &portConn{node: n, sandbox: s, stream: stream, port: port}, nil
}

// portConn is a stream to a guest that behaves as the TCP connection at its far end.
type portConn struct {
	node    *Node
	sandbox *generation
	stream  *wire.Stream
	port    int

	readBy, writeBy deadline
	closed, resets  atomic.Bool

	reading sync.Mutex
	unread  []byte
	readEnd error

	writing     sync.Mutex
	writeClosed bool
}

func (c *portConn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	ctx := c.readBy.context()
	if err := ctx.Err(); err != nil || c.closed.Load() {
		return 0, c.explain(err)
	}
	for len(c.unread) == 0 && len(p) > 0 {
		if c.readEnd != nil {
			return 0, c.readEnd
		}
		switch f, err := c.stream.Receive(ctx); {
		case err != nil:
			return 0, c.explain(err)
		case f.Kind == wire.KindData:
			c.unread = f.Payload
		case f.Kind == wire.KindEnd:
			c.readEnd = io.EOF
		case f.Kind == wire.KindFailure:
			c.readEnd = c.explain(wire.DecodeFailure(f.Payload))
		default:
			c.readEnd = c.explain(fmt.Errorf("%w: a frame of kind %d in a connection", wire.ErrProtocol, f.Kind))
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *portConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.writeClosed {
		return 0, c.explain(syscall.EPIPE)
	}
	if len(p) == 0 {
		return 0, c.explain(context.Cause(c.stream.Context()))
	}
	n, err := c.stream.SendUntil(c.writeBy.context(), wire.KindData, p)
	return n, c.explain(err)
}

// CloseWrite gives the server the end of its input.
func (c *portConn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.writeClosed {
		return c.explain(nil)
	}
	_, err := c.stream.SendUntil(c.writeBy.context(), wire.KindEnd, nil)
	c.writeClosed = err == nil
	return c.explain(err)
}

func (c *portConn) explain(err error) error {
	switch {
	case c.closed.Load():
		return net.ErrClosed
	case errors.Is(err, context.Canceled):
		return os.ErrDeadlineExceeded
	case errors.Is(err, wire.ErrAnswered):
		return api.Errorf(api.CodePortClosed, "the server on port %d has closed the connection", c.port)
	}
	return c.node.explain(c.sandbox, err)
}

// SetLinger is that of a TCP connection: after zero, Close is a reset.
func (c *portConn) SetLinger(seconds int) error {
	c.resets.Store(seconds == 0)
	return nil
}

// Close leaves the guest to deliver what has been written.
func (c *portConn) Close() error {
	if c.closed.Swap(true) {
		return net.ErrClosed
	}
	defer c.sandbox.done()
	if c.resets.Load() {
		c.stream.Fail(syscall.ECONNRESET)
	}
	return errors.Join(c.stream.Close(), c.SetDeadline(time.Time{}))
}

func (c *portConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (c *portConn) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: c.port}
}

func (c *portConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *portConn) SetReadDeadline(t time.Time) error {
	c.readBy.set(t)
	return nil
}

func (c *portConn) SetWriteDeadline(t time.Time) error {
	c.writeBy.set(t)
	return nil
}
