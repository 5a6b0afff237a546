package client

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// A TLS connection is broken for good once a write has timed out. So tlsWrites keeps the deadline itself, and
// a piece that it has begun goes on in the background, counted as written.
type tlsWrites struct {
	tlsConn
	// idle holds the outcome of the last piece, unless that is under way. Whoever takes it may use piece.
	idle  chan error
	piece []byte

	mu       sync.Mutex
	deadline time.Time
	moved    chan struct{} // closed when the deadline changes
}

type tlsConn interface {
	net.Conn
	CloseWrite() error
	ConnectionState() tls.ConnectionState
}

func withWriteDeadlines(c net.Conn) net.Conn {
	secured, ok := c.(tlsConn)
	if !ok {
		return c
	}
	w := &tlsWrites{tlsConn: secured, idle: make(chan error, 1), moved: make(chan struct{})}
	w.idle <- nil
	return w
}

func (w *tlsWrites) Write(p []byte) (n int, _ error) {
	const pieceBytes = 64 << 10
	for begun := false; ; begun = true {
		if err := w.takeIdle(); err != nil {
			return n, err
		}
		if begun && n == len(p) {
			w.idle <- nil
			return n, nil
		}
		w.piece = append(w.piece[:0], p[n:min(n+pieceBytes, len(p))]...)
		n += len(w.piece)
		go func() {
			_, err := w.tlsConn.Write(w.piece)
			w.idle <- err
		}()
	}
}

// takeIdle takes it only if it returns nil.
func (w *tlsWrites) takeIdle() error {
	for {
		w.mu.Lock()
		deadline, moved := w.deadline, w.moved
		w.mu.Unlock()
		var due <-chan time.Time
		if left := time.Until(deadline); !deadline.IsZero() {
			if due = time.After(left); left <= 0 {
				return &net.OpError{Op: "write", Net: "tcp", Addr: w.RemoteAddr(), Err: os.ErrDeadlineExceeded}
			}
		}
		select {
		case err := <-w.idle:
			if err != nil {
				w.idle <- err
			}
			return err
		case <-due:
		case <-moved:
		}
	}
}

func (w *tlsWrites) SetWriteDeadline(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.moved)
	w.deadline, w.moved = t, make(chan struct{})
	return nil
}

func (w *tlsWrites) SetDeadline(t time.Time) error {
	return errors.Join(w.SetReadDeadline(t), w.SetWriteDeadline(t))
}

func (w *tlsWrites) CloseWrite() error {
	w.idle <- <-w.idle
	return w.tlsConn.CloseWrite()
}

func (w *tlsWrites) SetLinger(seconds int) error {
	return (&portConn{Conn: w.tlsConn}).SetLinger(seconds)
}
