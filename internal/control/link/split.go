package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	greetingTimeout = 30 * time.Second
	// A client may open a connection well before it has a request.
	silenceTimeout = 10 * time.Minute
)

// Split sorts a TCP listener's connections into the link's, which have proved the identity, and all others, which are
// passed on untouched. Closing either listener closes both.
func (id *Identity) Split(l net.Listener) (public, linked net.Listener) {
	open, stop := context.WithCancel(context.Background())
	others, links := &branch{l, open, stop, make(chan accepted)}, &branch{l, open, stop, make(chan accepted)}
	go func() {
		for open.Err() == nil {
			switch raw, err := l.Accept(); {
			case errors.Is(err, net.ErrClosed):
				stop()
			case err != nil:
				others.offer(accepted{err: err}) // its server knows when to try again
			default:
				go id.sort(raw, others, links)
			}
		}
	}()
	return others, links
}

func (id *Identity) sort(raw net.Conn, others, links *branch) {
	keep := context.AfterFunc(others.open, func() { raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(silenceTimeout)) // fails only once it is closed
	isLink, err := greetsAsLink(raw)
	sorted, to := raw, others
	if isLink {
		_ = raw.SetDeadline(time.Now().Add(greetingTimeout))
		secured := tls.Server(raw, id.config())
		sorted, to, err = &conn{Conn: secured}, links, secured.Handshake()
	}
	if !keep() || errors.Join(err, raw.SetDeadline(time.Time{})) != nil || !to.offer(accepted{conn: sorted}) {
		raw.Close()
	}
}

// greetsAsLink looks for the link's name in a first TLS record, and consumes nothing.
func greetsAsLink(raw net.Conn) (isLink bool, err error) {
	const handshakeRecord, headerBytes, maxGreetingBytes = 22, 5, 4096
	socket, err := raw.(syscall.Conn).SyscallConn()
	if err != nil {
		return false, err
	}
	err = socket.Read(func(fd uintptr) (decided bool) {
		var start [maxGreetingBytes]byte
		n, _, err := unix.Recvfrom(int(fd), start[:], unix.MSG_PEEK)
		if n <= 0 || start[0] != handshakeRecord {
			return !errors.Is(err, unix.EAGAIN)
		}
		_ = raw.SetDeadline(time.Now().Add(greetingTimeout))
		isLink = bytes.Contains(start[:n], []byte(serverName))
		return isLink || n >= min(headerBytes+int(binary.BigEndian.Uint16(start[3:])), len(start))
	})
	return isLink, err
}

type accepted struct {
	conn net.Conn
	err  error
}

// branch is one side of a Split.
type branch struct {
	net.Listener
	open  context.Context
	stop  context.CancelFunc
	queue chan accepted
}

func (b *branch) offer(a accepted) (taken bool) {
	select {
	case b.queue <- a:
		return true
	case <-b.open.Done():
		return false
	}
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case a := <-b.queue:
		return a.conn, a.err
	case <-b.open.Done():
		return nil, net.ErrClosed
	}
}

func (b *branch) Close() error {
	b.stop()
	return b.Listener.Close()
}
