package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// exchangeLimit is for a node that answers polls while its disk hangs.
const exchangeLimit = time.Minute

// names carries the catalog between the nodes.
type names struct {
	table *catalog.Table
	// heard is the last view whose nodes have all been asked for what they know.
	heard   atomic.Pointer[view]
	hearing sync.Mutex
}

// exchanges is how far a node and the gateway have told each other of the catalog.
type exchanges struct {
	mu   sync.Mutex // held during one
	last atomic.Pointer[exchanged]
}

type exchanged struct {
	told, heard catalog.State // of the gateway's table, and of the node's
	view        *view
}

// exchange ends with the gateway or the node, but not with a caller: others may be waiting for it.
func (g *Gateway) exchange(m *member) error {
	m.exchanges.mu.Lock()
	defer m.exchanges.mu.Unlock()
	return g.exchangeLocked(m)
}

func (g *Gateway) exchangeLocked(m *member) error {
	last, v := *cmp.Or(m.exchanges.last.Load(), new(exchanged)), g.view.Load()
	if ours, theirs := g.names.table.State(), m.status().Catalog; ours.Digest == theirs.Digest {
		last.told, last.heard = ours, theirs
	} else if theirs.Run != last.heard.Run {
		last.told = catalog.State{} // its data may be from a backup
	}
	req := link.CatalogRequest{Since: last.heard}
	if v != last.view {
		req.Nodes = g.linkViewOf(v).Nodes
	}
	var told catalog.State
	req.Entries, told = g.names.table.Since(last.told)
	ctx, cancel := context.WithTimeout(g.closing, exchangeLimit)
	defer cancel()
	reply, err := link.CatalogRoute.Call(ctx, m.Peer, req)
	if err != nil && ctx.Err() != nil {
		return api.Errorf(api.CodeUnavailable, "node %s: %w, as it has not taken the cluster's names", m.id, link.ErrNotSent)
	} else if err != nil {
		return err
	}
	_, _ = g.names.table.Merge(reply.Entries) // a table in memory never fails
	if now := g.names.table.State(); now.Digest == reply.State.Digest {
		told = now
	}
	m.exchanges.last.Store(&exchanged{told, reply.State, v})
	return nil
}

// tell returns once a node has all that the gateway knows.
func (g *Gateway) tell(m *member) error {
	due := g.names.table.State().Seq
	has := func() bool {
		last := m.exchanges.last.Load()
		return last != nil && last.told.Seq >= due && last.heard.Run == m.status().Catalog.Run
	}
	if has() {
		return nil
	}
	m.exchanges.mu.Lock()
	defer m.exchanges.mu.Unlock()
	if has() {
		return nil
	}
	return g.exchangeLocked(m)
}

// hearAll asks every node after each change of nodes, as one that returns may have missed what another replica did just now.
func (g *Gateway) hearAll() {
	if g.names.heard.Load() == g.view.Load() {
		return
	}
	g.names.hearing.Lock()
	defer g.names.hearing.Unlock()
	v := g.view.Load()
	if g.names.heard.Load() == v {
		return
	}
	// A node that fails or is slow must not hold up the rest. It is told again before it is used.
	waiting, done := context.WithTimeout(g.closing, g.cfg.DownAfter)
	go func() {
		defer done()
		if len(v.up) > 1 && g.names.table.State().Seq == 0 {
			_ = g.exchange(v.up[0]) // so that the rest need not send the same
		}
		each(v.up, noValue(g.exchange))
	}()
	<-waiting.Done()
	g.names.heard.Store(v)
}

// level must come before a node acts on the name of an image or a task. As a rule it makes no call.
func (g *Gateway) level(m *member) error {
	g.hearAll()
	return g.tell(m)
}

// announce returns once the nodes that are up know what one of them has changed.
func (g *Gateway) announce(author *member) error {
	if err := g.exchange(author); err != nil {
		return err
	}
	for _, a := range each(g.up(), noValue(g.tell)) {
		if link.Answered(a.err) {
			g.log.Warn("a node cannot take the cluster's names, and gets no work that needs them", "node", a.from.id, "error", a.err)
		}
	}
	return nil
}

// carryNames passes on what other replicas, and the nodes' own callers, have changed.
func (g *Gateway) carryNames() {
	for pause(g.closing, g.cfg.PollInterval) {
		g.hearAll()
		digest := g.names.table.State().Digest
		for _, m := range g.up() {
			now, last := m.status().Catalog, m.exchanges.last.Load()
			if (last == nil || last.heard.Run != now.Run || now.Digest != digest) && m.exchanges.mu.TryLock() {
				g.busy.Go(func() {
					defer m.exchanges.mu.Unlock()
					_ = g.exchangeLocked(m) // the next round tries again
				})
			}
		}
	}
}

// ranked returns the nodes that are up, in the order in which they are a key's, but those that are draining last.
func (g *Gateway) ranked(key catalog.Key) []*member {
	var staying, leaving []*member
	text := key.String()
	for _, m := range slices.SortedFunc(slices.Values(g.up()), func(a, b *member) int { return cmp.Compare(link.Rank(text, b.id), link.Rank(text, a.id)) }) {
		if m.status().Draining {
			leaving = append(leaving, m)
		} else {
			staying = append(staying, m)
		}
	}
	return append(staying, leaving...)
}

// atKeeper makes a call at the first node for a key that can be reached. It repeats no call that may have been sent.
func atKeeper[T any](g *Gateway, key catalog.Key, call func(*member) (T, error)) (result T, err error) {
	err = errNoNodes
	for _, m := range g.ranked(key) {
		if err = g.level(m); err != nil {
			continue
		}
		if result, err = call(m); !notSent(err) {
			break
		}
	}
	return result, err
}

// askKeeper is atKeeper for a call that changes nothing, and so goes to the next node if one fails.
func askKeeper[T any](g *Gateway, key catalog.Key, call func(*member) (T, error)) (T, error) {
	return atKeeper(g, key, func(m *member) (T, error) {
		result, err := call(m)
		if !link.Answered(err) && api.CodeOf(err) == api.CodeUnavailable {
			err = api.Errorf(api.CodeUnavailable, "%w: %w", link.ErrNotSent, err)
		}
		return result, err
	})
}

// secure announces what a node has made, and returns once another has a copy too, unless there is no other.
func (g *Gateway) secure(ctx context.Context, author *member, key catalog.Key) error {
	if err := g.announce(author); err != nil {
		return err
	}
	var failure error
	for _, m := range g.ranked(key) {
		if m == author {
			continue
		}
		err := g.tell(m)
		if err == nil {
			err = errorOf(link.KeepRoute.Call(ctx, m.Peer, key))
		}
		if err == nil || ctx.Err() != nil {
			return err
		} else if !g.wentDown(ctx, m, err) {
			failure = cmp.Or(failure, fmt.Errorf("%s %s is on node %s alone, as node %s took no copy: %w", key.Kind, key.Name, author.id, m.id, err))
		}
	}
	return failure
}
