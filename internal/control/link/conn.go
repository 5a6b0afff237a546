package link

import (
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
)

// conn is TLS that keeps TCP's reset, by which a connection to a sandbox's port shows that it broke.
type conn struct {
	*tls.Conn
	resets atomic.Bool
	closed func() // may be nil
}

// SetLinger is that of a TCP connection: after zero, Close is a reset.
func (c *conn) SetLinger(seconds int) error {
	tcp, ok := c.NetConn().(interface{ SetLinger(int) error })
	if !ok {
		return errors.ErrUnsupported
	}
	c.resets.Store(seconds == 0)
	return tcp.SetLinger(seconds)
}

// Write of nothing asks the socket whether it still stands.
func (c *conn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return c.NetConn().Write(nil)
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	if c.closed != nil {
		c.closed()
	}
	if c.resets.Load() {
		return c.NetConn().Close() // TLS would first announce a clean end
	}
	return c.Conn.Close()
}

var _ net.Conn = (*conn)(nil)
