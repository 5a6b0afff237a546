package gatewaytest

import (
	"net"
	"sync"
	"sync/atomic"
)

// wire is a node's listener, with the faults of a network.
type wire struct {
	net.Listener
	muted atomic.Bool

	mu    sync.Mutex
	conns map[*wireConn]bool
}

type wireConn struct {
	*net.TCPConn
	wire *wire
}

func (w *wire) Accept() (net.Conn, error) {
	raw, err := w.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &wireConn{raw.(*net.TCPConn), w}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conns[c] = true
	return c, nil
}

// breakAll also reaches the connections that the server has handed over.
func (w *wire) breakAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.conns {
		_ = c.SetLinger(0) // it may be closed already
		c.Close()
	}
	clear(w.conns)
}

func (c *wireConn) Write(p []byte) (int, error) {
	if c.wire.muted.Load() {
		return len(p), nil
	}
	return c.TCPConn.Write(p)
}
