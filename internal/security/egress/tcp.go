package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

const connectLimit = 30 * time.Second

// turnBack returns what goes into the sandbox for a TCP packet that came out, or nil.
func (g *Gateway) turnBack(p packet) packet {
	from, to := p.source(), p.destination()
	g.mu.Lock()
	defer g.mu.Unlock()
	if from == g.inner {
		f := g.byAlias[to.Addr()]
		if f == nil {
			return p.reset()
		}
		p.redirect(f.to, netip.AddrPortFrom(sandboxAddress, f.port))
		return p
	}
	key := flowKey{protocolTCP, from.Port(), to}
	f := g.flows[key]
	if p.flags()&(flagSYN|flagACK) == flagSYN && (f == nil || f.sequence != p.sequence()) {
		if f = g.open(key); f == nil {
			return p.reset()
		}
		f.sequence, f.accepted = p.sequence(), make(chan net.Conn)
		go g.connect(f, slices.Clone(p))
	}
	switch {
	case f == nil:
		return p.reset()
	case !f.alias.IsValid():
		return nil
	}
	p.redirect(netip.AddrPortFrom(f.alias, f.port), g.inner)
	return p
}

func (g *Gateway) connect(f *flow, first packet) {
	var outer net.Conn
	if g.admit(f) {
		outer, _ = (&net.Dialer{Timeout: connectLimit}).DialContext(f.alive, "tcp4", f.to.String()) // any failure is a refusal inside
	}
	if outer == nil {
		g.end(f)
		g.send(first.reset())
		return
	}
	defer g.end(f)
	defer outer.Close()
	g.mu.Lock()
	g.aliases++ // in a range that no policy allows, so none is a real destination
	f.alias = netip.AddrFrom4([4]byte{240, byte(g.aliases >> 16), byte(g.aliases >> 8), byte(g.aliases)})
	g.byAlias[f.alias] = f
	g.mu.Unlock()
	g.send(g.turnBack(first))
	select {
	case inner := <-f.accepted:
		relay.Join(f.alive, limited{inner.(*net.TCPConn), f.alive, &g.up}, limited{outer.(*net.TCPConn), f.alive, &g.down})
	case <-f.alive.Done():
	case <-time.After(connectLimit):
	}
}

func (g *Gateway) accept() {
	for {
		conn, err := g.link.Listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // the node is out of descriptors
			continue
		}
		g.mu.Lock()
		f := g.byAlias[conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()]
		g.mu.Unlock()
		if f != nil {
			select {
			case f.accepted <- conn:
				continue
			case <-f.alive.Done():
			}
		}
		_ = conn.SetLinger(0)
		conn.Close()
	}
}

// limited is a connection whose reads wait for a share of the sandbox's bandwidth.
type limited struct {
	*net.TCPConn
	alive context.Context
	limit *atomic.Pointer[rate.Limiter]
}

func (c limited) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if limit := c.limit.Load(); limit != nil && err == nil {
		err = limit.WaitN(c.alive, n)
	}
	return n, err
}
