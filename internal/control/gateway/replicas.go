package gateway

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// replicas are the cluster's other gateways. A front end's request goes to the one whose memory has what it needs.
type replicas struct {
	mu     sync.Mutex
	byName map[string]*replica
	holds  func(key string) bool

	// listening is this replica's own listener, and address that as seen from the node at towards.
	listening        netip.AddrPort
	towards, address string
}

type replica struct {
	*link.Peer
	name string
	// missedSince is zero while the board has it. A board that has just moved or restarted lacks some.
	missedSince time.Time
}

// Hold takes a front end's test of whether it has something in memory.
func (g *Gateway) Hold(holds func(key string) bool) {
	g.replicas.mu.Lock()
	defer g.replicas.mu.Unlock()
	g.replicas.holds = holds
}

func (rs *replicas) holdsHere(key string) bool {
	rs.mu.Lock()
	holds := rs.holds
	rs.mu.Unlock()
	return holds != nil && holds(key)
}

// ServeReplicas returns the handler for the link's side of a TCP listener, and tells the other replicas of its address.
func (g *Gateway) ServeReplicas(listening net.Addr, sources []netip.Prefix, frontEnds http.Handler) http.Handler {
	g.replicas.mu.Lock()
	defer g.replicas.mu.Unlock()
	g.replicas.listening = listening.(*net.TCPAddr).AddrPort()
	return link.NewReplicaServer(sources, g.replicas.holdsHere, frontEnds)
}

// ownAddress takes, for a listener on all interfaces, the one that leads to a node.
func (rs *replicas) ownAddress(ctx context.Context, node string) string {
	rs.mu.Lock()
	listening := rs.listening
	rs.mu.Unlock()
	if !listening.IsValid() || rs.towards == node { // which only followBoard uses
		return rs.address
	}
	host := listening.Addr().Unmap()
	if host.IsUnspecified() {
		route, err := new(net.Dialer).DialContext(ctx, "udp", node) // which sends nothing
		if err != nil {
			return rs.address
		}
		defer route.Close()
		host = route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	}
	rs.towards, rs.address = node, netip.AddrPortFrom(host, listening.Port()).String()
	return rs.address
}

// meet brings the replicas up to date with the board.
func (g *Gateway) meet(postings []link.Posting) {
	rs := &g.replicas
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for name, r := range rs.byName {
		i := slices.IndexFunc(postings, func(p link.Posting) bool { return p.Replica == name })
		switch {
		case i >= 0 && postings[i].Address == r.Address:
			r.missedSince = time.Time{}
		case i < 0 && r.missedSince.IsZero():
			r.missedSince = time.Now()
		case i >= 0 || time.Since(r.missedSince) > g.cfg.DownAfter:
			r.Cut()
			delete(rs.byName, name)
		}
	}
	for _, p := range postings {
		if rs.byName[p.Replica] != nil || p.Address == "" {
			continue
		}
		if peer, err := g.cfg.Identity.NewPeer(p.Address, ""); err == nil {
			if rs.byName == nil {
				rs.byName = map[string]*replica{}
			}
			rs.byName[p.Replica] = &replica{Peer: peer, name: p.Replica}
		}
	}
}

func (rs *replicas) all() []*replica {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Collect(maps.Values(rs.byName))
}

func (rs *replicas) cutAll() {
	for _, r := range rs.all() {
		r.Cut()
	}
}

// Pass has a request answered by the replica that holds key, or else by the one that is to. It does nothing if that is this one.
func (g *Gateway) Pass(w http.ResponseWriter, r *http.Request, key string) (passed bool, _ error) {
	if link.WasPassed(r) || g.replicas.holdsHere(key) {
		return false, nil
	}
	home := g.homeOf(r.Context(), key)
	if home == nil {
		return false, nil
	}
	if err := home.Pass(w, r); err != nil {
		return true, api.Errorf(api.CodeUnavailable, "the gateway at %s, which has this request's state, has stopped answering", home.Address)
	}
	return true, nil
}

// homeOf returns the replica that holds the key, or else the first by rendezvous hashing of those that answer. This one is nil.
func (g *Gateway) homeOf(ctx context.Context, key string) (home *replica) {
	asking, cancel := context.WithTimeout(ctx, g.cfg.DownAfter)
	defer cancel()
	type word struct {
		from  *replica
		holds *bool
		err   error
	}
	others := g.replicas.all()
	words := make(chan word, len(others))
	for _, r := range others {
		go func() {
			holds, err := link.HoldsRoute.Call(asking, r.Peer, key)
			words <- word{r, holds, err}
		}()
	}
	highest := link.Rank(key, g.name)
	for range others {
		switch w := <-words; {
		case w.err != nil:
			if ctx.Err() == nil {
				g.log.Warn("cannot reach another replica", "address", w.from.Address, "error", w.err)
			}
		case *w.holds:
			return w.from
		case link.Rank(key, w.from.name) > highest:
			home, highest = w.from, link.Rank(key, w.from.name)
		}
	}
	return home
}
